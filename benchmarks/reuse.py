"""A job whose every score is found in --reuse, beside the same job on stored scores.

An eighth of the input also runs with a cache of its own size and with the whole one, to show
whether memory grows with the cache.
"""

import argparse
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.jobs import settle
from benchmarks.measure import Usage, measure, rollsift, scratch
from benchmarks.texts import MadeUp, Real, Texts


def by_length(data_source: str, solution_str: str, ground_truth: str, extra_info: object) -> int:
    return len(solution_str) % 2


def compare(rollouts: int, texts: Texts, repeats: int) -> dict[str, list[Usage]]:
    with scratch() as folder:
        source, paid, out = (folder / name for name in ("in", "paid", "out"))
        data.write_jsonl(source, rollouts, texts)
        how, reward = ["run", "--k", 2, "--rejects", "counts"], "benchmarks.reuse:by_length"
        job = [*how, "--rollouts", source]
        called = [*job, "--reward", reward]
        settle(source)
        usage = {"calling the reward": [measure(rollsift(*called, "--output", paid))]}
        for _ in range(repeats):
            for name, flags in (("stored scores", job), ("a full hit", [*called, "--reuse", paid])):
                shutil.rmtree(out, ignore_errors=True)
                settle(source)
                usage.setdefault(name, []).append(measure(rollsift(*flags, "--output", out)))
        _check_full_hit(paid, out)
        eighth = [*how, "--rollouts", min(source.iterdir()), "--reward", reward]
        for name, cache, output in (
            ("all", paid, "own"),
            ("only its own", folder / "own", "again"),
        ):
            command = rollsift(*eighth, "--reuse", cache, "--output", folder / output)
            usage[f"an eighth, with {name} scores saved"] = [measure(command)]
    return usage


def _check_full_hit(paid: Path, out: Path) -> None:
    manifest = json.loads((out / "manifest.json").read_text())
    if any(manifest["reward_calls"].values()):
        raise SystemExit(f"calls were made again: {manifest['reward_calls']}")
    first, again = (
        pq.read_table(f / "data", columns=["rollout_id", "reward"]) for f in (paid, out)
    )
    if not first.equals(again):
        raise SystemExit("the reused scores gave other rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of each is shown")
    parser.add_argument("--real", type=Path, metavar="DATA", help="as in benchmarks.jobs")
    arguments = parser.parse_args()
    texts = Real(arguments.real) if arguments.real else MadeUp()
    usage = compare(arguments.rollouts, texts, arguments.repeats)
    print("| Job | Seconds | Time / stored scores' | Peak memory, GB |\n|---|---|---|---|")
    for name, runs in usage.items():
        seconds, peak = min(runs).seconds, max(run.peak_bytes for run in runs) / 1e9
        ratio = seconds / min(usage["stored scores"]).seconds
        print(f"| {name} | {seconds:.1f} | {ratio:.2f} | {peak:.2f} |")


if __name__ == "__main__":
    main()
