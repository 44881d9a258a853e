"""Seeded inputs with Koala-36M's header, row size and score ranges, and text with Zipf's law."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

KOALA_HEADER = (
    "videoID,url,timestamp,caption,clarity_score,aesthetic_score,motion_score,"
    "video_training_suitability_score\n"
)
MIN_CLARITY, MIN_AESTHETIC = 0.5, 4.42  # each keeps half of the rows
GROUP_SIZE = 16
_ROWS_AT_ONCE = 50_000


class Prose:
    """Stretches of one long text, far enough apart that no compressor sees a repeat."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        letters = np.array(list("eeettaaooiinnsshhrrdlcumwfgypbvk"))
        words = ["".join(rng.choice(letters, 2 + len(str(n)) + n % 3)) for n in range(1, 8000)]
        words[7], words[30], words[2000], words[2500] = "and,", "it.", '"sic"', "end.\n"
        weights = 1 / np.arange(1, len(words) + 1) ** 1.15
        picks = rng.choice(len(words), 12_000_000, p=weights / weights.sum())
        self._text = " ".join(np.array(words, object)[picks])

    def take(self, count: int, length: int) -> list[str]:
        starts = self._rng.integers(0, len(self._text) - 2 * length, count)
        ends = starts + self._rng.integers(length // 2, 3 * length // 2, count)
        return [
            self._text[a:b].strip() for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
        ]


def write_koala(folder: Path, size: int, shards: int = 2) -> None:
    rng = np.random.default_rng(0)
    prose, row = Prose(rng), 0
    folder.mkdir()
    for shard in range(shards):
        with (folder / f"Koala_36M_{shard + 1}.csv").open("w", newline="") as file:
            written = file.write(KOALA_HEADER)
            while written < size // shards:
                count = min(_ROWS_AT_ONCE, size // shards // 20_000 + 1)
                scores = rng.uniform((0, 2.28, 0.01, 2.5), (1, 6.56, 267, 4.95), (count, 4))
                for caption, four in zip(prose.take(count, 1150), scores.tolist(), strict=True):
                    video, quoted = f"v{row // 7:010x}", caption.replace('"', '""')
                    written += file.write(
                        f"{video}_{row % 7},https://videos.example/watch?v={video},"
                        f"\"['0:00:{row % 50:02}.120', '0:00:{row % 50 + 9:02}.480']\","
                        f'"{quoted}",{",".join(f"{score:.7f}" for score in four)}\n'
                    )
                    row += 1


def write_rollouts(folder: Path, rollouts: int, files: int = 8) -> None:
    """A third of the groups are uniform. The others have no ties, so all tools must agree."""
    rng = np.random.default_rng(1)
    prose, groups = Prose(rng), rollouts // GROUP_SIZE
    prompts = pa.array(f"{n}. {text}" for n, text in enumerate(prose.take(groups, 200)))
    uniform = rng.random(groups) < 1 / 3
    order = rng.permutation(groups * GROUP_SIZE)
    folder.mkdir()
    for number, part in enumerate(np.array_split(order, files)):
        tables = []
        for uid in np.array_split(part, len(part) // _ROWS_AT_ONCE + 1):
            group = uid // GROUP_SIZE
            columns = {
                "uid": uid,
                "prompt": prompts.take(group),
                "response": prose.take(len(uid), 550),
                "score": np.where(uniform[group], 1.0, rng.random(len(uid))),
            }
            tables.append(pa.table(columns))
        path = folder / f"rollouts-{number}.parquet"
        pq.write_table(pa.concat_tables(tables), path, _ROWS_AT_ONCE, compression="zstd")
