"""Runs the main jobs beside polars and DuckDB, and checks that all keep the same rows.

rollsift also runs on a tenth of each input, to show how its memory grows.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import data
from benchmarks.agreement import Referee
from benchmarks.measure import Usage, measure, rollsift, scratch
from benchmarks.texts import MadeUp, Real, Texts

_BOUNDS = [str(data.MIN_CLARITY), str(data.MIN_AESTHETIC)]
_KINDS = {"dumps": "jsonl", "graded_dumps": "math"}  # to the peers, these are the same jobs


class Job(NamedTuple):
    """An input, and what is done with it."""

    write: Callable[..., None]
    size: int  # bytes of CSV, or rollouts
    arguments: str
    peers: tuple[str, ...] = ("polars", "duckdb", "duckdb_in_1_gb")


JOBS = {
    "dumps": Job(data.write_dumps, 720_000, "run --k 2 --rollouts"),
    "graded_dumps": Job(
        partial(data.write_dumps, scored=False),
        720_000,
        "run --reward math --k 2 --rollouts",
        peers=("polars",),
    ),
    "csv": Job(
        data.write_koala,
        5_000_000_000,
        f"prompts --min_clarity {_BOUNDS[0]} --min_aesthetic {_BOUNDS[1]} --prompts",
    ),
    "jsonl": Job(data.write_jsonl, 5_000_000, "run --k 2 --rollouts"),
    "parquet": Job(data.write_parquet, 10_000_000, "run --k 2 --rollouts"),
    "math": Job(
        partial(data.write_jsonl, scored=False),
        2_000_000,
        "run --reward math --k 2 --rollouts",
        peers=("polars",),
    ),
}


def commands(name: str, source: Path, out: Path) -> dict[str, list[str]]:
    job, script = JOBS[name], str(Path(__file__).with_name("peers.py"))
    task = [_KINDS.get(name, name), str(source), str(out / "data"), *_BOUNDS]
    return {
        "rollsift": rollsift(
            *job.arguments.split(), source, "--output", out, "--rejects", "counts"
        ),
        **{tool: [sys.executable, script, tool, *task] for tool in job.peers},
    }


def settle(source: Path) -> None:
    """No tool should pay for the input having left the cache, which keeps what is read twice."""
    buffer = bytearray(1 << 20)
    for path in [*source.iterdir()] * 2:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def compare(name: str, source: Path, repeats: int) -> tuple[dict[str, list[Usage]], int]:
    """Each tool's runs, and the number of rows that all kept."""
    out, referee = source.with_name("out"), Referee(source)
    usage: dict[str, list[Usage]] = {}
    for repeat in range(repeats):
        for tool, command in commands(name, source, out).items():
            settle(source)
            usage.setdefault(tool, []).append(measure(command))
            if usage[tool][-1].finished and not repeat:
                referee.check(tool, out / "data")
            shutil.rmtree(out)
    return usage, referee.kept


def run_job(name: str, texts: Texts, scale: float, repeats: int) -> None:
    job = JOBS[name]
    with scratch() as folder:
        job.write(folder / "in", int(job.size * scale / 10), texts=texts)
        tenth = measure(commands(name, folder / "in", folder / "out")["rollsift"])
    with scratch() as folder:
        job.write(folder / "in", int(job.size * scale), texts=texts)
        size = sum(file.stat().st_size for file in (folder / "in").iterdir())
        usage, kept = compare(name, folder / "in", repeats)

    kind = "real" if isinstance(texts, Real) else "made-up"
    print(f"\n{name}, {kind} text: {size / 1e9:.2f} GB in; all that finished kept {kept:,} rows\n")
    print("| Tool | Seconds | CPU seconds | rollsift's time / its | Peak memory, GB |")
    print("|---|---|---|---|---|")
    ours = min(usage["rollsift"]).seconds
    for tool, runs in {**usage, "rollsift, on a tenth": [tenth]}.items():
        best, peak = min(runs), max(run.peak_bytes for run in runs) / 1e9
        ratio = f"{ours / best.seconds:.2f}" if tool in usage else ""
        time = f"{best.seconds:.1f} | {best.cpu_seconds:.1f} | {ratio}"
        time = time if all(run.finished for run in runs) else "out of memory | |"
        print(f"| {tool} | {time} | {peak:.2f} |", flush=True)


def run_alone(name: str, texts: Texts, scale: float) -> None:
    with scratch() as folder:
        JOBS[name].write(folder / "in", int(JOBS[name].size * scale), texts=texts)
        size = sum(file.stat().st_size for file in (folder / "in").iterdir())
        used = measure(commands(name, folder / "in", folder / "out")["rollsift"])
    took = f"{used.seconds:.1f} s, {used.peak_bytes / 1e9:.2f} GB at the peak"
    print(f"{name}, {size / 1e9:.2f} GB in: {took}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scale", type=float, default=1.0, help="of each job's full size")
    parser.add_argument("--repeats", type=int, default=2, help="the best time of each is shown")
    parser.add_argument("--alone", action="store_true", help="for sizes that the peers cannot hold")
    parser.add_argument(
        "--real",
        type=Path,
        metavar="DATA",
        help="take the text from DATA/gsm8k/*.jsonl and DATA/captions/ocr_prompts.txt",
    )
    arguments = parser.parse_args()
    texts = Real(arguments.real) if arguments.real else MadeUp()
    for name in arguments.jobs:
        if arguments.alone:
            run_alone(name, texts, arguments.scale)
        else:
            run_job(name, texts, arguments.scale, arguments.repeats)


if __name__ == "__main__":
    main()
