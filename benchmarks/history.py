"""Times --history on a trainer's dumps beside a DuckDB script, and checks that both agree."""

import argparse
import shutil
import sys
from pathlib import Path

import duckdb

from benchmarks import data
from benchmarks.jobs import settle
from benchmarks.measure import Usage, measure, rollsift, scratch
from benchmarks.texts import MadeUp

_KEEP = "coalesce(past_pass_rate, 0) < 0.9"
# It joins on the exact text, and so does less than rollsift does.
_SCRIPT = """COPY (
    WITH visits AS (
        SELECT input, step, avg((score >= 1)::INT) AS rate, count(*) AS n
        FROM read_ndjson('{folder}/dumps/*.jsonl') GROUP BY ALL
    ), latest AS (
        SELECT input AS prompt, arg_max(rate, step) AS past_pass_rate,
            arg_max(n, step) AS past_rollouts, max(step) AS past_step
        FROM visits GROUP BY ALL
    )
    SELECT * FROM '{folder}/train.parquet' LEFT JOIN latest USING (prompt)
    WHERE {keep} ORDER BY past_pass_rate DESC
) TO '{folder}/out/data/script.parquet'"""


def commands(folder: Path) -> dict[str, list[str]]:
    script = _SCRIPT.format(folder=folder, keep=_KEEP)
    return {
        "rollsift": rollsift(
            *("prompts", "--prompts", folder / "train.parquet", "--history", folder / "dumps"),
            *("--where", _KEEP, "--order_by", "past_pass_rate desc", "--output", folder / "out"),
        ),
        "duckdb": [sys.executable, "-c", f"import duckdb; duckdb.sql({script!r})"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=360_000)
    parser.add_argument("--repeats", type=int, default=2, help="the best time of each is shown")
    arguments = parser.parse_args()
    usage: dict[str, list[Usage]] = {}
    with scratch() as folder:
        data.write_dumps(folder / "dumps", arguments.rollouts, MadeUp())
        size = sum(file.stat().st_size for file in (folder / "dumps").iterdir())
        duckdb.sql(
            f"""COPY (SELECT DISTINCT input AS prompt, gts AS answer
            FROM read_ndjson('{folder}/dumps/*.jsonl')) TO '{folder}/train.parquet'"""
        )
        kept = []
        for tool, command in [*commands(folder).items()] * arguments.repeats:
            (folder / "out/data").mkdir(parents=True)
            settle(folder / "dumps")
            usage.setdefault(tool, []).append(measure(command))
            fields = "prompt, past_pass_rate, past_rollouts, past_step"
            query = f"SELECT {fields} FROM '{folder}/out/data/*.parquet' ORDER BY ALL"
            kept.append(duckdb.sql(query).fetchall())
            shutil.rmtree(folder / "out")
    if not kept[0] or any(each != kept[0] for each in kept):
        raise SystemExit("the tools did not keep the same rows")
    print(f"{size / 1e9:.2f} GB of dumps; both kept the same {len(kept[0]):,} prompts\n")
    print("| Tool | Seconds | CPU seconds | Peak memory, GB |\n|---|---|---|---|")
    for tool, runs in usage.items():
        best, peak = min(runs), max(run.peak_bytes for run in runs) / 1e9
        print(f"| {tool} | {best.seconds:.1f} | {best.cpu_seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    main()
