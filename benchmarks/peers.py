"""The two jobs as a user would write them in other tools: python peers.py TOOL JOB SOURCE OUT.

Each imports only its own tool, and writes zstd at level 1, as rollsift does.
"""

import csv
import glob
import os
import statistics
import sys
from collections.abc import Iterable, Iterator
from typing import Any

K, EPSILON = 2, 1e-4
_SCORES = ("clarity_score", "aesthetic_score", "motion_score", "video_training_suitability_score")


def with_polars(job: str, source: str, out: str, clarity: float, aesthetic: float) -> None:
    import polars as pl

    if job == "csv":
        rows = pl.scan_csv(f"{source}/*.csv").filter(
            (pl.col("clarity_score") >= clarity) & (pl.col("aesthetic_score") >= aesthetic)
        )
        rows = rows.with_columns(pl.col("caption").str.strip_chars()).rename({"caption": "prompt"})
    else:
        score = pl.col("score")
        rank, size = score.rank("ordinal").over("prompt"), pl.len().over("prompt")
        advantage = ((score - score.mean()) / (score.std(ddof=0) + EPSILON)).over("prompt")
        varied = (score.max() > score.min()).over("prompt")
        rows = pl.scan_parquet(f"{source}/*.parquet").with_columns(advantage=advantage)
        rows = rows.filter(varied & ((rank <= K) | (rank > size - K)))
    rows.sink_parquet(f"{out}/kept.parquet", compression="zstd", compression_level=1)


def with_duckdb(job: str, source: str, out: str, clarity: float, aesthetic: float) -> None:
    import duckdb

    query = f"""
        SELECT * EXCLUDE (caption), trim(caption) AS prompt FROM read_csv('{source}/*.csv')
        WHERE clarity_score >= {clarity} AND aesthetic_score >= {aesthetic}"""
    if job == "rollouts":
        query = f"""
            SELECT *, (score - avg(score) OVER g) / (stddev_pop(score) OVER g + {EPSILON}) advantage
            FROM read_parquet('{source}/*.parquet')
            WINDOW g AS (PARTITION BY prompt), ranked AS (PARTITION BY prompt ORDER BY score)
            QUALIFY max(score) OVER g > min(score) OVER g AND (
                row_number() OVER ranked <= {K} OR row_number() OVER ranked > count(*) OVER g - {K})
            """
    duckdb.sql(f"SET preserve_insertion_order = false; SET temp_directory = '{out}/_spill'")
    form = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1"
    duckdb.sql(f"COPY ({query}) TO '{out}/kept.parquet' ({form})")


def with_beam_rows(job: str, source: str, out: str, clarity: float, aesthetic: float) -> None:
    """One dict for each row, on the runner and the threads that rollsift uses."""
    import apache_beam as beam
    import pyarrow as pa
    from apache_beam.runners.portability.fn_api_runner import worker_handlers

    worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0  # it loses rows otherwise; see transforms/step.py

    def read_csv(path: str) -> Iterator[dict[str, Any]]:
        with open(path, newline="") as file:
            yield from csv.DictReader(file)

    def within_bounds(row: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if float(row["clarity_score"]) >= clarity and float(row["aesthetic_score"]) >= aesthetic:
            yield {**row, "prompt": row["caption"].strip(), **{n: float(row[n]) for n in _SCORES}}

    def select(_: str, group: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        rows = sorted(group, key=lambda row: row["score"])
        scores = [row["score"] for row in rows]
        if scores[0] < scores[-1]:
            mean = statistics.fmean(scores)
            std = statistics.fmean([(score - mean) ** 2 for score in scores]) ** 0.5
            for row in rows[:K] + rows[K:][-K:]:
                yield {**row, "advantage": (row["score"] - mean) / (std + EPSILON)}

    flags = [f"--direct_num_workers={os.cpu_count()}", "--direct_running_mode=multi_threading"]
    with beam.Pipeline("FnApiRunner", argv=flags) as pipeline:
        if job == "csv":
            texts, numbers = ("videoID", "url", "timestamp", "prompt"), _SCORES
            files = pipeline | beam.Create(sorted(glob.glob(f"{source}/*.csv")))
            rows = files | beam.FlatMap(read_csv) | beam.FlatMap(within_bounds)
        else:
            texts, numbers = ("prompt", "response"), ("score", "advantage")
            rows = pipeline | beam.io.ReadFromParquet(f"{source}/*.parquet")
            rows = rows | beam.GroupBy(lambda row: row["prompt"]) | beam.FlatMapTuple(select)
        kinds = dict.fromkeys(texts, pa.string()) | dict.fromkeys(numbers, pa.float64())
        schema = pa.schema(kinds | ({"uid": pa.int64()} if job == "rollouts" else {}))
        rows | beam.io.WriteToParquet(
            f"{out}/kept", schema, codec="zstd", file_name_suffix=".parquet"
        )


PEERS = {"polars": with_polars, "duckdb": with_duckdb, "beam-rows": with_beam_rows}

if __name__ == "__main__":
    tool, job, source, out, *bounds = sys.argv[1:]
    os.makedirs(out)
    PEERS[tool](job, source, out, *map(float, bounds))
