"""Pairs of clips as VideoAlign's trainer reads them: a CSV file, with the clips beside it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.numeric import as_floats
from rollsift.groups.metrics import reaches
from rollsift.media import responses
from rollsift.media.arrays import as_video_file
from rollsift.media.decoding import count_frames
from rollsift.media.files import CLIPS, Media, extension_of
from rollsift.output.folder import CLIPS_FOLDER, shard_path
from rollsift.storage.paths import StoragePath

_ASPECTS = ("VQ", "MQ", "TA")  # visual quality, motion quality and text alignment
_CONTENT = {side: f"{columns.WORKING}clip_{side}" for side in "AB"}


def pair_columns(
    batch: pa.RecordBatch, pairs: np.ndarray, contents: Mapping[int, bytes]
) -> dict[str, pa.Array]:
    """Returns the clips and the verdicts. Each path is a file's extension until it is written."""
    made = {}
    for side, rows in zip("AB", pairs.T, strict=True):
        rates = as_floats(columns.optional(batch, "fps").take(rows)).tolist()
        clips = list(map(as_video_file, (contents[row] for row in rows.tolist()), rates))
        sources = [m.location() if m.path else "" for m in responses.media_of(batch, rows)]
        made[f"path_{side}"] = pa.array(map(_extension, sources, clips), pa.string())
        made[f"source_{side}"] = pa.array(sources, pa.string())
        made[f"num_frames_{side}"] = pa.array([count_frames(Media(c)) for c in clips], pa.int64())
        made[_CONTENT[side]] = pa.array(clips, pa.large_binary())
    return made | _verdicts(batch, pairs)


def _extension(path: str, content: bytes) -> str:
    named = extension_of(path)
    return named if named in CLIPS else "gif" if content.startswith(b"GIF8") else "mp4"


def _verdicts(batch: pa.RecordBatch, pairs: np.ndarray) -> dict[str, pa.Array]:
    """Compares each aspect by its own score. Where none has one, the reward stands for all."""
    scores = {aspect: _scores_of(batch, aspect) for aspect in _ASPECTS}
    unscored = "A" if all(each is None for each in scores.values()) else "invalid"
    made = {}
    for aspect, found in scores.items():
        first, second = np.full(pairs.T.shape, np.nan) if found is None else found[pairs.T]
        holds, yields = reaches(first, second), reaches(second, first)
        verdicts = np.select([holds & yields, holds, yields], ["same", "A", "B"], unscored)
        made[aspect] = pa.array(verdicts, pa.string())
    return made


def _scores_of(batch: pa.RecordBatch, aspect: str) -> np.ndarray | None:
    """Finds a reward of that name, else an entry that one returned, else a stored column."""
    for prefix in (columns.reward_column("(.+_)?"), f"{re.escape(columns.ENTRY)}.+:", ""):
        for name in batch.schema.names:
            if re.fullmatch(prefix + aspect, name, re.IGNORECASE):
                return as_floats(batch[name])
    return None


def holds_clips(schema: pa.Schema) -> bool:
    return _CONTENT["A"] in schema.names


def write_pairs(folder: StoragePath, path: str, batches: Iterator[pa.RecordBatch]) -> Counter[str]:
    """Writes the CSV file and its clips, and returns the number of rows in each file."""
    written, clips = Counter({path: 0}), f"{path.rpartition('/')[0]}/{CLIPS_FOLDER}"
    with (folder / path).create() as file:
        for number, batch in enumerate(batches):
            text = io.StringIO()
            writer = csv.DictWriter(text, columns.visible(batch.schema), extrasaction="ignore")
            if not number:
                writer.writeheader()
            for row in batch.to_pylist():
                for side, content in _CONTENT.items():
                    clip = shard_path(clips, len(written) - 1, row[f"path_{side}"])
                    with (folder / clip).create() as copy:
                        copy.write(row[content])
                    # From export/NAME, since the trainer has one --data_dir for both sides.
                    written[clip], row[f"path_{side}"] = 0, clip.split("/", 2)[2]
                writer.writerow(row)
            written[path] += batch.num_rows
            file.write(text.getvalue().encode())
    return written
