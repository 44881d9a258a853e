"""What conditions, set columns, a mix and an order add to the CSV job of benchmarks.jobs."""

import argparse
import shutil
from pathlib import Path
from statistics import mean, median

from benchmarks import data
from benchmarks.jobs import commands, settle
from benchmarks.measure import scratch, seconds_of
from benchmarks.texts import MadeUp, Real

# The 40 timestamps are about as common as each other, so these shares keep three rows in four.
_SHARES = ",".join(f"\"['0:00:{s}.120', '0:00:{s + 9}.480']\":{1 + s % 2}" for s in range(10, 50))
_ADDED = (  # all but the last keep nearly every row, so that no writing is saved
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
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--flags", nargs="+", metavar="NAME", help="only these, as in: set mix")
    parser.add_argument("--real", type=Path, metavar="DATA", help="as in benchmarks.jobs")
    arguments = parser.parse_args()
    chosen = [each for each in _ADDED if not arguments.flags or each[0][2:] in arguments.flags]
    ratios: list[list[float]] = [[] for _ in chosen]
    with scratch() as folder:
        texts = Real(arguments.real) if arguments.real else MadeUp()
        data.write_koala(folder / "in", int(arguments.gb * 1e9), texts=texts)
        plain = [_seconds(folder, [])]
        # A shared machine's speed drifts, so each run is held against the plain ones beside it.
        for added, own in list(zip(chosen, ratios, strict=True)) * arguments.repeats:
            seconds = _seconds(folder, added)
            plain.append(_seconds(folder, []))
            own.append(seconds / mean(plain[-2:]))
    print(f"The plain job takes {median(plain):.1f} s.\n")
    print("| Added | Median ratio | Least | Greatest |\n|---|---|---|---|")
    for added, own in zip(chosen, ratios, strict=True):
        print(f"| {' '.join(added):.70} | {median(own):.2f} | {min(own):.2f} | {max(own):.2f} |")


def _seconds(folder: Path, added: list[str]) -> float:
    settle(folder / "in")
    seconds = seconds_of([*commands("csv", folder / "in", folder / "out")["rollsift"], *added])
    shutil.rmtree(folder / "out")
    return seconds


if __name__ == "__main__":
    main()
