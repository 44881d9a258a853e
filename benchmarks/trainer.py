"""Times the prompt dataset, resuming, the tracker and the selection beside what they replace.

Times are the best of the repeats. The dataset reads on several cores, so it has both clock and CPU
time; the others have CPU time, on one thread.
"""

import argparse
import csv
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import data
from benchmarks.measure import measure
from rollsift.groups.kernel import top_bottom_mask
from rollsift.trainer import PromptDataset, PromptTracker, select_top_bottom

_BOUNDS = {"min_clarity": data.MIN_CLARITY, "min_aesthetic": data.MIN_AESTHETIC}
_BATCH, _K, _PROMPT_TOKENS = 32, 2, 64
_STREAM = (
    "import sys; from rollsift.trainer import PromptDataset; "
    f"sum(map(len, PromptDataset(sys.argv[1:], batch_size={_BATCH}, shuffle=True, **{_BOUNDS})))"
)
Work = Callable[[], Any]


class Timed(NamedTuple):
    """The best CPU and clock seconds of some work, and what it returned."""

    cpu: float = np.inf
    clock: float = np.inf
    result: Any = None


def race(repeats: int, *works: Work) -> list[Timed]:
    """They take turns, so that a busy spell slows them alike."""
    best = [Timed()] * len(works)
    for _ in range(repeats):
        for number, work in enumerate(works):
            cpu, clock = time.process_time(), time.perf_counter()
            result = work()
            cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
            best[number] = Timed(min(cpu, best[number].cpu), min(clock, best[number].clock), result)
    return best


def dict_reader(files: list[Path]) -> list[str]:
    kept = []
    for path in files:
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if (
                    float(row["clarity_score"]) >= data.MIN_CLARITY
                    and float(row["aesthetic_score"]) >= data.MIN_AESTHETIC
                    and row["caption"].strip()
                ):
                    kept.append(row["videoID"])
    return kept


def streamed(files: list[Path], **how: Any) -> list[str]:
    dataset = PromptDataset(files, batch_size=_BATCH, **_BOUNDS, **how)
    return [row["videoID"] for rows in dataset for row in rows]


def resuming(files: list[Path], repeats: int) -> None:
    make = partial(PromptDataset, files, batch_size=_BATCH, shuffle=True, **_BOUNDS)

    def resumed(state: dict[str, Any]) -> Any:
        dataset = make()
        dataset.load_state_dict(state)
        return next(iter(dataset))

    def skipped(batches: int) -> Any:
        return next(islice(make(), batches, None))

    dataset = make()
    states = [dataset.state_dict(), *(dataset.state_dict() for _ in dataset)]
    print("\nresuming: CPU seconds from making the dataset to its next batch\n")
    print("| Rows seen | load_state_dict | Skipping the batches |\n|---|---|---|")
    for seen in (len(states) * percent // 100 for percent in (1, 25, 50, 75, 95)):
        quick, slow = race(repeats, partial(resumed, states[seen]), partial(skipped, seen))
        if quick.result != slow.result:
            raise SystemExit("resuming and skipping gave different batches")
        print(f"| {seen * _BATCH:,} | {quick.cpu:.2f} | {slow.cpu:.2f} |")


def prompts(size: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        data.write_koala(Path(temporary, "koala"), size, shards=4)
        files = sorted(Path(temporary, "koala").iterdir())
        ways = {
            "csv.DictReader": partial(dict_reader, files),
            "PromptDataset": partial(streamed, files),
            "PromptDataset, shuffled": partial(streamed, files, shuffle=True),
        }
        results = race(repeats, *ways.values())
        slow, expected = results[0], sorted(results[0].result)
        if not expected or any(sorted(timed.result) != expected for timed in results):
            raise SystemExit("the dataset and csv.DictReader kept different rows")
        print(f"\nprompts: {size / 1e9:.2f} GB in; all kept the same {len(expected):,} rows\n")
        print("| Reader | Seconds | Times as fast | CPU seconds | Times as fast, by CPU |")
        print("|---|---|---|---|---|")
        for name, (cpu, clock, _) in zip(ways, results, strict=True):
            ratios = f"{slow.clock / clock:.1f}", f"{slow.cpu / cpu:.1f}"
            print(f"| {name} | {clock:.2f} | {ratios[0]} | {cpu:.2f} | {ratios[1]} |")
        print("\n| GB read, shuffled | Peak memory with torch, GB |\n|---|---|")
        for some in (files[:1], files[:2], files):
            peak = measure([sys.executable, "-c", _STREAM, *map(str, some)]).peak_bytes
            print(f"| {size * len(some) / len(files) / 1e9:.2f} | {peak / 1e9:.2f} |")
        resuming(files, repeats)


def track(names: list[str], rewards: np.ndarray, step: int) -> None:
    tracker = PromptTracker()
    for start in range(0, len(names), step):
        tracker.update(names[start : start + step], rewards[start : start + step])


def tracker(groups: int, repeats: int) -> None:
    print("\ntracker: microseconds for each reward\n")
    print("| Rewards | One update | Updates of 1,024, never cleared |\n|---|---|---|")
    rng = np.random.default_rng(0)
    for count in (groups * data.GROUP_SIZE * times // 4 for times in (1, 4, 16)):
        names = [f"prompt {n}" for n in rng.permutation(count) // data.GROUP_SIZE]
        works = (partial(track, names, rng.random(count), step) for step in (count, 1024))
        each = (f"{timed.cpu / count * 1e6:.2f}" for timed in race(repeats, *works))
        print(f"| {count:,} | {' | '.join(each)} |")


def one_mask_for_each_group(group: torch.Tensor, score: torch.Tensor) -> torch.Tensor:
    kept = torch.zeros_like(group, dtype=torch.bool)
    for number in range(int(group.max()) + 1):
        rows = (group == number).nonzero().flatten()
        ranked = rows[score[rows].argsort()]
        kept[ranked[:_K]] = kept[ranked[-_K:]] = True
    return kept


def selection(groups: int, repeats: int) -> None:
    torch.manual_seed(0)
    count = groups * data.GROUP_SIZE
    group, tie = torch.randperm(count) // data.GROUP_SIZE, torch.randint(2**62, (count,))
    score = torch.randn(count, dtype=torch.float64)
    ids = torch.randint(50_000, (groups, _PROMPT_TOKENS))[group]
    batch = {"prompt_ids": ids, "advantages": score, "row": torch.arange(count)}
    ways = {
        "a loop with one mask for each group": lambda: one_mask_for_each_group(group, score),
        "the kernel": lambda: top_bottom_mask(group, score, tie, _K, _K),
        f"select_top_bottom, which also groups rows of {_PROMPT_TOKENS} ids": lambda: (
            torch.zeros(count).index_fill(0, select_top_bottom(batch, _K)["row"], 1).bool()
        ),
    }
    results = race(repeats, *ways.values())
    slow, _, expected = results[0]
    if not all(torch.equal(timed.result, expected) for timed in results):
        raise SystemExit("the kernel and the loop kept different rows")
    print(f"\nselection: {groups:,} groups; all kept the same {int(expected.sum()):,} rows\n")
    print("| Way | Seconds | Rollouts a second | Times as fast |\n|---|---|---|---|")
    for name, (seconds, *_) in zip(ways, results, strict=True):
        print(f"| {name} | {seconds:.3f} | {count / seconds:,.0f} | {slow / seconds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv_gb", type=float, default=1.0)
    parser.add_argument("--groups", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    prompts(int(flags.csv_gb * 1e9), flags.repeats)
    tracker(flags.groups, flags.repeats)
    selection(flags.groups, flags.repeats)


if __name__ == "__main__":
    main()
