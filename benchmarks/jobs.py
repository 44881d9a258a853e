"""Runs the two main jobs beside polars and DuckDB, at their full size and at a tenth of it."""

import argparse
import shutil
import sys
from pathlib import Path

import duckdb

from benchmarks import data
from benchmarks.measure import Usage, measure, rollsift, scratch
from benchmarks.peers import PEERS

_BOUNDS = [str(data.MIN_CLARITY), str(data.MIN_AESTHETIC)]
_ROLLSIFT = {
    "csv": ["prompts", "--min_clarity", _BOUNDS[0], "--min_aesthetic", _BOUNDS[1], "--prompts"],
    "rollouts": ["run", "--k", "2", "--rollouts"],
}
_COMPARED = {
    "csv": "videoID, url, timestamp, prompt, clarity_score, aesthetic_score, motion_score, "
    "video_training_suitability_score",
    "rollouts": "uid, prompt, response, score",
}


def commands(job: str, source: Path, out: Path) -> dict[str, list[str]]:
    ours = rollsift(*_ROLLSIFT[job], source, "--output", out)
    peer = [sys.executable, str(Path(__file__).with_name("peers.py"))]
    return {
        "rollsift": [*ours, "--rejects", "counts"],
        "rollsift, listing the rejects": ours,
        **{tool: [*peer, tool, job, str(source), str(out / "data"), *_BOUNDS] for tool in PEERS},
    }


def load_rows(job: str, out: Path, table: str) -> None:
    advantage = "advantage" if job == "rollouts" else "0"
    duckdb.sql(
        f"CREATE OR REPLACE TABLE {table} AS SELECT hash({_COMPARED[job]}) AS content, "
        f"{advantage} AS advantage FROM read_parquet('{out}/data/*.parquet')"
    )


def count(query: str) -> int:
    return duckdb.sql(f"SELECT count(*) FROM {query}").fetchall()[0][0]


def settle(source: Path) -> None:
    """No tool should pay for the input having left the cache, which keeps what is read twice."""
    for path in [*source.iterdir()] * 2:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def run_job(job: str, source: Path, repeats: int) -> None:
    out = source.with_name("out")
    usage: dict[str, list[Usage]] = {}
    for _ in range(repeats):
        for tool, command in commands(job, source, out).items():
            settle(source)
            usage.setdefault(tool, []).append(measure(command))
            if not usage[tool][-1].finished:
                shutil.rmtree(out)
                continue
            load_rows(job, out, "theirs")
            if tool == "rollsift":
                load_rows(job, out, "ours")
            different = count(
                "ours FULL JOIN theirs USING (content) "
                "WHERE (abs(ours.advantage - theirs.advantage) < 1e-9) IS NOT TRUE"
            )
            if different or not count("ours") or count("ours") != count("theirs"):
                raise SystemExit(f"{tool} and rollsift differ in {different:,} rows of {job}")
            shutil.rmtree(out)
    size = sum(file.stat().st_size for file in source.iterdir())
    print(
        f"\n{job}: {size / 1e9:.2f} GB in; all that finished kept the same {count('ours'):,} rows\n"
    )
    print("| Tool | Seconds | Time / rollsift's | Peak memory, GB |\n|---|---|---|---|")
    best = {tool: min(run.seconds for run in runs) for tool, runs in usage.items()}
    for tool, runs in usage.items():
        ratio, peak = best[tool] / best["rollsift"], max(run.peak_bytes for run in runs) / 1e9
        time = f"{best[tool]:.1f} | {ratio:.2f}" if runs[0].finished else "out of memory | "
        print(f"| {tool} | {time} | {peak:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv_gb", type=float, default=5.0)
    parser.add_argument("--rollouts", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="the best time of each is shown")
    arguments = parser.parse_args()
    for job, write, size in (
        ("csv", data.write_koala, int(arguments.csv_gb * 1e9)),
        ("rollouts", data.write_rollouts, arguments.rollouts),
    ):
        for share in (10, 1):
            with scratch() as folder:
                write(folder / "in", size // share)
                run_job(job, folder / "in", arguments.repeats)


if __name__ == "__main__":
    main()
