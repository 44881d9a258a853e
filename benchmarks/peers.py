"""The two jobs as a user would write them in other tools: python peers.py TOOL JOB SOURCE OUT.

Each imports only its own tool, and writes zstd at level 1, as rollsift does.
"""

import os
import sys

K, EPSILON = 2, 1e-4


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


PEERS = {"polars": with_polars, "duckdb": with_duckdb}

if __name__ == "__main__":
    tool, job, source, out, *bounds = sys.argv[1:]
    os.makedirs(out)
    PEERS[tool](job, source, out, *map(float, bounds))
