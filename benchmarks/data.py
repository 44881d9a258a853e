"""Seeded inputs: shards with Koala-36M's header, row size and score ranges, and rollouts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.texts import MadeUp, Texts, joined

MIN_CLARITY, MIN_AESTHETIC = 0.5, 4.42  # each keeps half of the rows
GROUP_SIZE = 16
_ROWS_AT_ONCE = 50_000
_KOALA_ROW = 1290  # bytes
_SCORES = {
    "clarity_score": (0, 1),
    "aesthetic_score": (2.28, 6.56),
    "motion_score": (0.01, 267),
    "video_training_suitability_score": (2.5, 4.95),
}
_FILES = 8
_ROLLOUTS_IN_A_STEP = 512 * GROUP_SIZE


def write_koala(folder: Path, size: int, shards: int = 2, texts: Texts | None = None) -> None:
    import polars as pl

    rng, texts, first = np.random.default_rng(0), texts or MadeUp(), 0
    folder.mkdir()
    for shard in range(shards):
        with (folder / f"Koala_36M_{shard + 1}.csv").open("wb", buffering=0) as file:
            while (left := size // shards - file.tell()) > 0:
                row = first + np.arange(min(_ROWS_AT_ONCE, left // _KOALA_ROW + 1))
                video, second = joined("v", 10**9 + row // 7), 10 + row % 40
                columns = {
                    "videoID": joined(video, "_", row % 7),
                    "url": joined("https://videos.example/watch?v=", video),
                    "timestamp": joined("['0:00:", second, ".120', '0:00:", second + 9, ".480']"),
                    "caption": texts.captions(len(row)),
                    **{name: rng.uniform(*ends, len(row)) for name, ends in _SCORES.items()},
                }
                pl.DataFrame(columns).write_csv(
                    file, include_header=not file.tell(), float_precision=7
                )
                first += len(row)


def write_parquet(folder: Path, rollouts: int, texts: Texts) -> None:
    for path, tables in _files(folder, rollouts, texts):
        whole = pa.concat_tables(tables)
        pq.write_table(whole, path.with_suffix(".parquet"), _ROWS_AT_ONCE, compression="zstd")


def write_jsonl(folder: Path, rollouts: int, texts: Texts, scored: bool = True) -> None:
    import polars as pl

    for path, tables in _files(folder, rollouts, texts):
        with path.with_suffix(".jsonl").open("wb") as file:
            for table in tables:
                pl.DataFrame(table if scored else table.drop_columns("score")).write_ndjson(file)


def write_dumps(folder: Path, rollouts: int, texts: Texts, scored: bool = True) -> None:
    """Writes what verl dumps: a file for each step, with long responses in whole groups."""
    import polars as pl

    folder.mkdir()
    for step in range(1, max(1, rollouts // _ROLLOUTS_IN_A_STEP) + 1):
        uid = (step - 1) * _ROLLOUTS_IN_A_STEP + np.arange(_ROLLOUTS_IN_A_STEP)
        rows = pl.DataFrame(texts.long_rollouts(uid // GROUP_SIZE)).with_columns(uid=uid)
        rows = rows.select(
            pl.format("{}. {}", pl.col("uid") // GROUP_SIZE, "input").alias("input"),
            pl.format("Attempt {}.\n{}", "uid", "output").alias("output"),
            "gts",
            *["score"] * scored,
            pl.lit(step).alias("step"),
            "uid",
        )
        rows.write_ndjson(folder / f"{step}.jsonl")


def _files(folder: Path, rollouts: int, texts: Texts) -> Iterator[tuple[Path, Iterator[pa.Table]]]:
    """One step as verl dumps it, with each group scattered over all the files."""
    groups = max(1, rollouts // GROUP_SIZE)
    questions = texts.questions(groups)

    def table(uid: np.ndarray) -> pa.Table:
        group = uid // GROUP_SIZE
        asked = questions.take(group)
        responses, scores = texts.solutions(group, asked["gts"])
        return pa.table(
            {
                # The numbers keep groups apart, and any two responses from being the same.
                "input": joined(group, ". ", asked["input"]),
                "output": joined("Attempt ", uid, ".\n", responses),
                "gts": asked["gts"],
                "score": scores,
                "step": np.full(len(uid), 1),
                "uid": uid,
            }
        )

    folder.mkdir()
    order = np.random.default_rng(1).permutation(groups * GROUP_SIZE)
    for number, part in enumerate(np.array_split(order, _FILES)):
        pieces = np.array_split(part, len(part) // _ROWS_AT_ONCE + 1)
        yield folder / f"rollouts-{number}", map(table, pieces)
