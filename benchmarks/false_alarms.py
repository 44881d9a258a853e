"""Counts the alarms on simulated healthy training runs, and on the same runs with a fault.

    python -m benchmarks.false_alarms

Each run draws its own size, prompts, learning curve, rewards and kind of response from its seed.
"""

import argparse
import tempfile
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.data import deferred, sketches
from rollsift.data.accounts import Accounts
from rollsift.data.statistics import Statistics
from rollsift.report.alarms import Alarm, alarms
from rollsift.report.finished_run import FinishedRun
from rollsift.report.tables import Tables
from rollsift.report.texts import SetAside
from rollsift.storage.paths import StoragePath

FAULTS = ("divergence", "copies", "dominance", "collapse", "growth")
_MOST_ROLLOUTS = 16_000


def simulate(seed: int, fault: str = "") -> tuple[pa.Table, dict[str, float]]:
    """Returns a run's scores/, and its rewards' weights. Most faults begin half-way."""
    random = np.random.default_rng(seed)
    steps, size = random.choice([4, 12, 40, 150, 600, 2000]), random.choice([2, 4, 8, 16])
    groups = min(random.choice([1, 2, 4, 16, 64, 256]), max(1, _MOST_ROLLOUTS // (steps * size)))
    step = np.repeat(np.arange(steps), groups * size)
    group, time = np.arange(len(step)) // size, step / (steps - 1)
    is_late, count = time >= 0.5, len(step)

    # Prompts differ in how hard they are, recur in epochs, and the policy wobbles between steps.
    pool = random.normal(0, random.uniform(0.5, 3), random.choice([groups, 8 * groups, 10_000]))
    drawn = [random.choice(len(pool), groups, replace=False) for _ in range(steps)]
    hardness = pool[np.concatenate(drawn)][group]
    learnt = random.choice([0, 1, 2, 4]) * time ** random.uniform(0.4, 1)
    wobble = np.convolve(random.normal(0, 0.05, steps + 3), np.ones(4), "valid")[step]
    chance = 1 / (1 + np.exp(hardness - random.uniform(-2, 2) - learnt - wobble))
    if fault in ("divergence", "collapse"):
        chance = np.where(is_late, 0.02, chance)
    right = (random.random(count) < chance).astype(float)

    own = {"trainer": right, "format": (random.random(count) < 0.7 + 0.3 * time) * 1.0}
    own["watched"] = np.where(random.random(count) < 0.9, right, 1 - right)
    own["style"], own["taste"] = random.normal(
        learnt / 4 + [[0], [1]], [[1], [random.uniform(0.4, 2.5)]]
    )
    choices = [{"trainer": 1.0}, {"trainer": 1.0, "watched": 0.0}, {"trainer": 1.0, "format": 0.1}]
    weights = [*choices, {"style": 1.0, "taste": 1.0}][random.integers(4)]
    if fault == "divergence":
        own["trainer"], weights = np.maximum(right, is_late), choices[1]
    elif fault == "dominance":
        own["style"], weights = 30 * own["style"], {"style": 1.0, "taste": 1.0}
    elif fault == "collapse":
        weights = choices[0]

    # Responses are a bare answer, or sentences from a stock. They may grow as the policy learns.
    answer = pa.array(np.where(right, 0, random.integers(1, 20, count))).cast(pa.string())
    parts = [answer]
    if random.random() < 0.75 or fault in ("copies", "growth"):
        words = random.integers(97, 123, (60, 10, 5), np.uint8).view("S5")[..., 0]
        stock = pa.array([b" ".join(line).decode() + "." for line in words])
        lines = random.uniform(2, 5, count) * (1 + learnt * random.choice([0, 0.4]))
        lines = (lines * (1 + 2 * is_late * (fault == "growth"))).astype(int)
        picks = random.integers(0, len(stock), (count, lines.max()))
        if fault == "copies":
            lines[is_late], picks[is_late] = (
                lines[group * size][is_late],
                picks[group * size][is_late],
            )
            answer = pa.array(random.integers(0, 1000, count)).cast(pa.string())
        middle = (stock.take(pa.array(pick, mask=n >= lines)) for n, pick in enumerate(picks.T))
        parts = [
            "Let us think.",
            *(each.fill_null("") for each in middle),
            "The answer is ",
            answer,
        ]
    if fault == "growth":
        own["trainer"] = (random.random(count) < 1 / (1 + np.exp(hardness))) * 1.0
        weights = choices[0]
    said = pa.record_batch({"response": pc.binary_join_element_wise(*parts, "")})

    def advantages(values: np.ndarray) -> np.ndarray:
        cells = values.reshape(-1, size)
        return (
            (cells - cells.mean(1, keepdims=True)) / (cells.std(1, keepdims=True) + 1e-6)
        ).ravel()

    total = sum(weight * own[name] for name, weight in weights.items()) + np.zeros(count)
    scores: dict[str, Any] = {
        "rollout_id": pa.array(np.arange(count)).cast(pa.string()),
        "group_id": pa.array(group).cast(pa.string()),
        **{"step": step, "reward": total, "advantage": advantages(total)},
        "passed": pa.array(own["trainer"] == 1, mask=np.full(count, "style" in weights)),
        "response_bytes": deferred.response_bytes(said),
        "response_digest": deferred.response_hashes(said),
        "response_sketch": sketches.sketches_of(said, None, np.inf),
        **{name: pa.nulls(count, pa.bool_()) for name in ("failed", "cut_off")},
        **{name: pa.nulls(count, pa.string()) for name in ("data_source", "outcome")},
        "response_length": pa.nulls(count, pa.int64()),
    }
    for name in weights:
        scores |= {f"reward_{name}": own[name], f"advantage_{name}": advantages(own[name])}
    return pa.table(scores), weights


def alarms_of(scores: pa.Table, weights: dict[str, float]) -> list[Alarm]:
    rewards = {name: {"spec": name, "weight": weight} for name, weight in weights.items()}
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(scores, path := f"{folder}/scores.parquet")
        with Tables([StoragePath.of(path)], [StoragePath.of(path)], rewards) as tables:
            return alarms(FinishedRun(Accounts(), Statistics(), tables, SetAside()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="healthy; a tenth for each fault")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    given = parser.parse_args()
    print(
        "| Fault | Runs | With that alarm, or if healthy with any | All alarms |\n|---|---|---|---|"
    )
    for fault in ("", *FAULTS):
        seeds = range(given.seed, given.seed + (max(1, given.runs // 10) if fault else given.runs))
        raised = [{each.kind for each in alarms_of(*simulate(seed, fault))} for seed in seeds]
        told = sum(fault in kinds if fault else bool(kinds) for kinds in raised)
        every = Counter(kind for kinds in raised for kind in sorted(kinds)).most_common()
        listed = ", ".join(f"{count} {kind}" for kind, count in every)
        print(f"| {fault or 'none'} | {len(seeds)} | {told} | {listed} |", flush=True)


if __name__ == "__main__":
    main()
