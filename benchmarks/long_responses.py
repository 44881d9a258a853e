"""Time the built-in graders on responses of several lengths, which end on a marked answer.

    python -m benchmarks.long_responses [--rows 2000] [--command]

The work is LaTeX and prose, within a thought or with no tags. Each figure is CPU time for one row,
the best of three passes: in the grader alone, and through a `ScoringPool` with its processes.
`--command` adds `rollsift run` on up to 128 MB of Parquet, as a multiple of the same run with a
stored reward.
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from rollsift.rewards.parsing import parse_rewards
from rollsift.rewards.reward import Setup, Takes
from rollsift.settings.score import ScoreSettings
from rollsift.trainer import ScoringPool

SIZES, GROUP, MOST_BYTES = (0, 6_000, 64_000), 8, 128_000_000
ENDINGS = {
    "math": ("So the result is $\\boxed{{{}}}$.", "12", "15"),
    "choice": ("Answer: {}", "B", "D"),
    "exact_match": ("Answer: {}", "Lima", "Quito"),
    "majority": ("So the result is $\\boxed{{{}}}$.", "12", "15"),
}
STEPS = (
    "Wait, let me check whether the answer is plausible when $x < {}$ and $y > 0$.\n",
    "We have\n\\[\n\\frac{{a + {}}}{{b}} = \\sqrt{{c}}\n\\]\n",
    "The area of each of the remaining {} triangles is at most π, which rules this case out. ",
    "Subtracting {} from both sides gives a quadratic in the same variable. ",
)


def rows_for(reward: str, size: int, in_a_thought: bool, count: int) -> dict[str, list[Any]]:
    rng, (ending, *answers) = random.Random(0), ENDINGS[reward]
    work = "".join(rng.choice(STEPS).format(n) for n in range(size // 40))[:size]
    work = f"<think>{work}</think>" if in_a_thought and size else work
    said = (ending.format(rng.choice(answers)) for _ in range(count))
    return {
        "prompt": [f"What is the answer to problem {n // GROUP}?" for n in range(count)],
        "response": [f"{work}\nThat settles case {n}.\n{each}" for n, each in enumerate(said)],
        "ground_truth": [answers[0]] * count,
    }


def cpu_seconds() -> float:
    """Returns those of this process and of all its children, alive or ended."""
    alive = (child.cpu_times() for child in psutil.Process().children(recursive=True))
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + sum(sum(each[:2]) for each in (*alive, ended))


def best_of(passes: int, work: Callable[[], object]) -> float:
    def once() -> float:
        start = cpu_seconds()
        work()
        return cpu_seconds() - start

    return min(once() for _ in range(passes))


def alone(reward: str, rows: dict[str, list[Any]]) -> float:
    settings, count = ScoreSettings(reward=reward), len(rows["prompt"])
    (parsed,) = parse_rewards([(None, reward)], settings)
    caller = parsed.load(Setup((parsed,), settings, (), 0))
    groups = [(prompt, GROUP) for prompt in rows["prompt"]]
    given = rows | {"question": rows["prompt"], "group": groups, "gold_forms": [None] * count}
    each = [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    calls = [given] if caller.needs.takes == Takes.WHOLE_GROUPS else each
    return best_of(3, lambda: list(map(caller.call, calls)))


def in_a_pool(pool: ScoringPool, rows: dict[str, list[Any]]) -> float:
    named = {"prompts": rows["prompt"], "ground_truths": rows["ground_truth"]}
    # New strings for each pass, since a string remembers its UTF-8.
    copies = [[f"{each} " for each in rows["response"]] for _ in range(3)]
    return best_of(3, lambda: pool.score(copies.pop(), **named))


def by_command(reward: str, rows: dict[str, list[Any]]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        stored = [float(row.endswith(rows["response"][0][-8:])) for row in rows["response"]]
        pq.write_table(pa.table(rows | {"score": stored}), f"{folder}/in.parquet")
        command = [sys.executable, "-m", "rollsift", "run", "--rollouts", f"{folder}/in.parquet"]
        command += ["--output", f"{folder}/out", "--overwrite", "--reward"]
        graded, not_graded = (
            best_of(1, partial(subprocess.run, [*command, name], check=True, capture_output=True))
            for name in (reward, "column:score")
        )
    return graded / not_graded


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("--rows", type=int, default=2000)
    flags.add_argument("--command", action="store_true", help="also time the command")
    options = flags.parse_args()
    shapes = [(size, True) for size in SIZES] + [(size, False) for size in SIZES[1:]]
    print("µs a row at", *(f"{size:,} {'thought' if tag else 'plain'} |" for size, tag in shapes))
    for reward in ENDINGS:
        with ScoringPool(reward) as pool:
            ways = {"alone": partial(alone, reward), "pool": partial(in_a_pool, pool)}
            for name, way in ways.items():
                seconds = (way(rows_for(reward, *shape, options.rows)) for shape in shapes)
                print(f"{reward} {name}", *(f"{1e6 * s / options.rows:7.0f}" for s in seconds))
    for reward in ENDINGS if options.command else ():
        jobs = (rows_for(reward, n, tag, MOST_BYTES // max(n, 2560)) for n, tag in shapes)
        print(f"{reward} command", *(f"{by_command(reward, rows):6.2f}x" for rows in jobs))


if __name__ == "__main__":
    main()
