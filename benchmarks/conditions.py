"""What conditions, set columns, a mix and an order add to the CSV job of benchmarks.jobs."""

import argparse
import shutil
from pathlib import Path

from benchmarks import data
from benchmarks.jobs import commands, settle
from benchmarks.measure import scratch, seconds_of
from benchmarks.texts import MadeUp, Real

# The 40 timestamps are about as common as each other, so these shares keep three rows in four.
_SHARES = ",".join(f"\"['0:00:{s}.120', '0:00:{s + 9}.480']\":{1 + s % 2}" for s in range(10, 50))
_ADDED = (  # all but the last keep nearly every row, so that no writing is saved
    [],
    ["--where", "motion_score >= 0"],
    ["--where", "duration between 3 and 20 and prompt_words >= 30"],
    ["--min", "motion_score=p0"],
    ["--set", "quality=clarity_score * aesthetic_score"],
    ["--set", "caption=replace(caption, 'The video', 'The clip')"],
    ["--order_by", "motion_score desc"],
    ["--mix", "timestamp"],
    ["--mix", f"timestamp={_SHARES}"],
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of each is shown")
    parser.add_argument("--real", type=Path, metavar="DATA", help="as in benchmarks.jobs")
    arguments = parser.parse_args()
    times: list[list[float]] = [[] for _ in _ADDED]
    with scratch() as folder:
        texts = Real(arguments.real) if arguments.real else MadeUp()
        data.write_koala(folder / "in", int(arguments.gb * 1e9), texts=texts)
        job = commands("csv", folder / "in", folder / "out")["rollsift"]
        for added, own in list(zip(_ADDED, times, strict=True)) * arguments.repeats:
            settle(folder / "in")
            own.append(seconds_of([*job, *added]))
            shutil.rmtree(folder / "out")
    print("| Added | Seconds | Ratio |\n|---|---|---|")
    for added, own in zip(_ADDED, times, strict=True):
        flags = " ".join(added) or "nothing"
        print(f"| {flags:.70} | {min(own):.1f} | {min(own) / min(times[0]):.2f} |")


if __name__ == "__main__":
    main()
