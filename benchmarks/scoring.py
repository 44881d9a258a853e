"""Measures the reward pool, and a tiny run, against what each could at best take."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import GROUP_SIZE
from benchmarks.measure import rollsift, scratch, seconds_of
from rollsift.machine import cores

_REWARDS = Path(__file__).with_name("rewards.py")
_TIMEOUT, _HANGS, _SLOW_CALL = 3, 0.01, 0.1


def write(folder: Path, rollouts: int) -> Path:
    number = np.arange(rollouts)
    texts = pa.array(number).cast(pa.string())
    group = number // GROUP_SIZE
    pq.write_table(pa.table({"prompt": texts.take(group), "response": texts}), folder / "r.parquet")
    return folder / "r.parquet"


def score(folder: Path, rollouts: int, reward: str, *flags: object) -> tuple[float, dict[str, int]]:
    """The seconds, and the failures."""
    how = ["--reward", f"{_REWARDS}:{reward}", "--output", folder / "out", "--overwrite", *flags]
    seconds = seconds_of(rollsift("run", "--rollouts", write(folder, rollouts), *how))
    about = json.loads((folder / "out/manifest.json").read_text())["rewards"][reward]
    if about["scored"] + sum(about["failures"].values()) != rollouts:
        raise SystemExit(f"{reward} did not see all {rollouts:,} rollouts")
    return seconds, about["failures"]


def peer(folder: Path, rollouts: int, how: str, reward: str) -> float:
    return seconds_of([sys.executable, str(_REWARDS), how, reward, str(write(folder, rollouts))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of rollouts")
    scale = parser.parse_args().scale
    print("| Job | rollsift, s | Against | Its seconds | Ratio |\n|---|---|---|---|---|")

    def show(job: str, ours: float, against: str, theirs: float, ratio: str) -> None:
        print(f"| {job} | {ours:.1f} | {against} | {theirs:.1f} | {ratio} |", flush=True)

    with scratch() as folder:
        for count in (int(100_000 * scale), int(300_000 * scale)):
            ours, _ = score(folder, count, "one_ms")
            # The difference of two lengths leaves the loop's start out of its rate.
            short, long = (peer(folder, n, "loop", "one_ms") for n in (count // 100, count // 10))
            best = (long - short) / 0.09 / cores()
            show(
                f"{count:,} calls of 1 ms",
                ours,
                "a loop's rate on every core",
                best,
                f"{best / ours:.0%} of its rate",
            )

        count = int(500_000 * scale)
        (ours, _), theirs = score(folder, count, "nothing"), peer(folder, count, "pool", "nothing")
        show(
            f"{count:,} calls that do nothing",
            ours,
            "a future each",
            theirs,
            f"{theirs / ours:.1f} times as fast",
        )

        count = max(100, int(3000 * scale))
        ours, failures = score(folder, count, "hangs", "--timeout", _TIMEOUT)
        hung = round(count * _HANGS)
        if failures != {"reward_timeout": hung}:
            raise SystemExit(f"{hung} calls hang, and the failures are {failures}")
        best = ((count - hung) * 0.001 + hung * _TIMEOUT) / cores()
        show(
            f"{count:,} calls of 1 ms, of which 1% hang for {_TIMEOUT} s",
            ours,
            "work and timeouts on every core",
            best,
            f"{ours / best:.2f} times as long",
        )

        count = max(GROUP_SIZE, int(600 * scale))
        ours, _ = score(folder, count, "slow")
        best = count * _SLOW_CALL / cores()
        show(
            f"{count:,} calls of 100 ms in one bucket",
            ours,
            "the work on every core",
            best,
            f"{ours / best:.2f} times as long",
        )

        ours = min(score(folder, 100, "nothing")[0] for _ in range(3))
        imports = [sys.executable, "-c", "import apache_beam, torch"]
        theirs = min(seconds_of(imports) for _ in range(3))
        show(
            "100 rollouts",
            ours,
            "importing Beam and torch",
            theirs,
            f"{ours / theirs:.2f} times as long",
        )


if __name__ == "__main__":
    main()
