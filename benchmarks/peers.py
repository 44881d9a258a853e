"""The jobs as an able user would write them in other tools: python peers.py TOOL JOB SOURCE OUT.

Each imports only its own tool, and writes zstd at level 1, as rollsift does. Groups must have at
least 2 * K rollouts.
"""

import multiprocessing
import os
import sys
from typing import Any

K, EPSILON = 2, 1e-4
OUT_OF_MEMORY = 12  # a status
_GRADED_AT_ONCE = 5000


def with_polars(job: str, source: str, out: str, clarity: float, aesthetic: float) -> None:
    # Forked before polars starts its threads.
    pool = multiprocessing.get_context("fork").Pool() if job == "math" else None
    import polars as pl

    if job == "csv":
        rows = pl.scan_csv(f"{source}/*.csv").filter(
            (pl.col("clarity_score") >= clarity) & (pl.col("aesthetic_score") >= aesthetic)
        )
        rows = rows.with_columns(pl.col("caption").str.strip_chars()).rename({"caption": "prompt"})
    else:
        read = (pl.read_parquet if job == "parquet" else pl.read_ndjson)(f"{source}/*")
        if pool:
            pieces = read.select("output", "gts").iter_slices(_GRADED_AT_ONCE)
            graded = pool.imap(_grade, ([each.to_list() for each in piece] for piece in pieces))
            read = read.with_columns(score=pl.concat(map(pl.Series, graded)))
            pool.terminate()
        # Choosing rows by their numbers takes a quarter less than windows do.
        score = pl.col("score")
        ranked = pl.col("index").sort_by(score)
        groups = read.lazy().with_row_index().group_by("input")
        chosen = groups.agg(
            row=pl.concat([ranked.head(K), ranked.tail(K)]),
            mean=score.mean(),
            std=score.std(ddof=0),
            varied=score.max() > score.min(),
        )
        kept = chosen.filter("varied").drop("input").explode("row").collect()
        advantage = (score - kept["mean"]) / (kept["std"] + EPSILON)
        rows = read[kept["row"]].with_columns(advantage=advantage).lazy()
        rows = rows.rename({"input": "prompt", "output": "response"})
    rows.sink_parquet(f"{out}/kept.parquet", compression="zstd", compression_level=1)


def _grade(columns: list[list[Any]]) -> list[float]:
    from rollsift.rewards.maths.grader import grade

    return list(map(grade, *columns))


def with_duckdb(job: str, source: str, out: str, clarity: float, aesthetic: float) -> None:
    import duckdb

    duckdb.sql(f"SET preserve_insertion_order = false; SET temp_directory = '{out}/_spill'")
    query = f"""
        SELECT * EXCLUDE (caption), trim(caption) AS prompt FROM read_csv('{source}/*.csv')
        WHERE clarity_score >= {clarity} AND aesthetic_score >= {aesthetic}"""
    if job != "csv":
        duckdb.sql(f"CREATE TEMP TABLE rollouts AS FROM '{source}/*.{job}'")
        ends = [f"{end}_by(rowid, (score, rowid), {K})" for end in ("min", "max")]
        query = f"""
            SELECT rollouts.* RENAME (input AS prompt, output AS response),
                (score - mean) / (std + {EPSILON}) AS advantage
            FROM rollouts JOIN (
                SELECT unnest({" || ".join(ends)}) AS id, avg(score) mean, stddev_pop(score) std
                FROM rollouts GROUP BY input HAVING max(score) > min(score)
            ) ON rollouts.rowid = id"""
    form = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1"
    duckdb.sql(f"COPY ({query}) TO '{out}/kept.parquet' ({form})")


def with_duckdb_in_1_gb(job: str, source: str, out: str, *bounds: float) -> None:
    import duckdb

    # Without the second limit, its Parquet job spills until the disk is full.
    duckdb.sql("SET memory_limit = '1GB'; SET max_temp_directory_size = '10GB'")
    try:
        with_duckdb(job, source, out, *bounds)
    except duckdb.OutOfMemoryException:
        sys.exit(OUT_OF_MEMORY)


if __name__ == "__main__":
    tool, job, source, out, *bounds = sys.argv[1:]
    os.makedirs(out)
    tools = {"polars": with_polars, "duckdb": with_duckdb, "duckdb_in_1_gb": with_duckdb_in_1_gb}
    tools[tool](job, source, out, *map(float, bounds))
