"""What the manifest says about each reward: its means, its failures, its time, and samples."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns, positions, schemas
from rollsift.data.by_source import BySource, rank_sources
from rollsift.data.moments import Moments
from rollsift.data.segments import Groups, Stats, top_means
from rollsift.data.sorting import order_by
from rollsift.data.tally import Earliest, Tally
from rollsift.rewards.budget import FAILURE
from rollsift.rewards.column import RewardScores
from rollsift.rewards.reward import Reward

_TOP_PERCENTS = (10, 25, 50, 100)
_REWARD, _MEAN, _TOP_MEAN, _SLOWEST, _SAMPLES = "reward", "mean", "top mean", "slowest", "samples"
_SLOWEST_SHOWN = 5
_MOST_SOURCES = 1000
_STEP = 1.02  # times are counted in bins this far apart, so a percentile is within 1%
_LONGEST_SAMPLE = 2000


def record_each(
    tally: Tally, batch: pa.RecordBatch, scored: list[tuple[Reward, RewardScores]]
) -> None:
    ranks, sources = rank_sources(columns.optional(batch, columns.DATA_SOURCE))
    groups = Groups(batch)
    # Means are taken within groups first, so that where batches are cut changes no bit.
    cells, cell = np.arange(len(groups)), groups.of_row
    if len(sources) > 1:
        cells, cell = np.unique(ranks * len(groups) + groups.of_row, return_inverse=True)
    names = sources[:_MOST_SOURCES].to_pylist()
    starts = cells.searchsorted(np.arange(len(names) + 1) * len(groups)).tolist()
    for place, (reward, scores) in enumerate(scored):
        tally.facts.add((_REWARD, (place, reward.name, str(reward), reward.weight)))
        stats = Stats(scores.values, cell, len(cells))
        each = {name: stats.moments(slice(*starts[n : n + 2])) for n, name in enumerate(names)}
        tally.figures[_MEAN, reward.name] = BySource(_MOST_SOURCES, each)
        whole = each[names[0]] if len(names) == 1 else stats.moments()
        tally.moments[_MEAN, reward.name] = whole
        if reward.is_called:
            _record_calls(tally, batch, reward.name, scores)


def _record_calls(tally: Tally, batch: pa.RecordBatch, name: str, scores: RewardScores) -> None:
    position = batch[columns.POSITION].to_numpy()
    tally.calls[name] = batch.num_rows
    for row in sorted(scores.failures, key=position.__getitem__):
        failure = scores.failures[row]
        key = (name, str(failure.reason), failure.sort)
        tally.failures[key] += 1
        tally.earliest.setdefault((FAILURE, key), Earliest(1, [(int(position[row]), failure)]))
    bins = np.round(np.log(np.maximum(scores.seconds, 1e-7)) / np.log(_STEP)).astype(np.int64)
    steps, counts = (part.tolist() for part in np.unique(bins, return_counts=True))
    tally.times.update({(name, step): count for step, count in zip(steps, counts, strict=True)})
    slowest = np.argsort(-scores.seconds)[:_SLOWEST_SHOWN]
    ids = positions.rollout_ids(batch.take(slowest)).to_pylist()
    items = list(zip((-scores.seconds[slowest]).tolist(), ids, strict=True))
    tally.earliest[_SLOWEST, name] = Earliest(_SLOWEST_SHOWN, items)


def record_total(tally: Tally, kept: pa.RecordBatch) -> None:
    groups, rewards = Groups(kept), kept[columns.REWARD].to_numpy()
    tally.moments[_REWARD] = groups.stats(rewards).moments()
    for percent, means in zip(
        _TOP_PERCENTS, top_means(rewards, groups, _TOP_PERCENTS), strict=True
    ):
        tally.moments[_TOP_MEAN, percent] = Moments.of(means)


def record_samples(tally: Tally, kept: pa.RecordBatch, count: int) -> None:
    position, item = (kept[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    order = order_by(position, item)
    codes, sources = rank_sources(columns.optional(kept, columns.DATA_SOURCE))
    for code, source in enumerate(sources.to_pylist()):
        samples = [
            (int(position[row]), int(item[row]), _sample(kept[row : row + 1], source))
            for row in order[codes[order] == code][:count].tolist()
        ]
        tally.earliest[_SAMPLES, source] = Earliest(count, samples)


def _sample(row: pa.RecordBatch, source: str) -> tuple[tuple[str, Any], ...]:
    def shown(column: str) -> str | None:
        text, half = schemas.as_text(columns.optional(row, column))[0].as_py(), _LONGEST_SAMPLE // 2
        return f"{text[:half]} [...] {text[-half:]}" if len(text or "") > 2 * half else text

    return (
        ("data_source", source),
        ("rollout_id", positions.rollout_ids(row)[0].as_py()),
        ("prompt", shown(columns.PROMPT)),
        ("response", shown(columns.RESPONSE)),
        ("ground_truth", shown(columns.GROUND_TRUTH)),
        ("reward", row[columns.REWARD][0].as_py()),
    )


def describe_total(tally: Tally) -> dict[str, Any]:
    total = tally.moments.get(_REWARD, Moments())
    top = {str(p): tally.moments.get((_TOP_MEAN, p), Moments()).mean() for p in _TOP_PERCENTS}
    return {"mean": total.mean(), "std": total.std(), "top_means": top}


def describe_each(tally: Tally) -> dict[str, Any]:
    described = {}
    for _, name, spec, weight in sorted(tally.all_of(_REWARD)):
        means = {s: m for s, m in tally.figures[_MEAN, name].figures.items() if m.count}
        failures: Counter[str] = Counter()
        for (of, reason, _), count in sorted(tally.failures.items()):
            failures[reason] += count * (of == name)
        whole = tally.moments[_MEAN, name]
        described[name] = {
            "spec": spec,
            "weight": weight,
            "scored": whole.count,
            "mean": whole.mean() if whole.count else None,
            "by_data_source": {
                s: {"scored": means[s].count, "mean": means[s].mean()} for s in sorted(means) if s
            },
            "failures": dict(+failures),
            "seconds": _describe_time(tally, name) if tally.calls[name] else None,
        }
        if unlisted := whole.count - sum(moments.count for moments in means.values()):
            described[name]["scored_in_unlisted_sources"] = unlisted
    return described


def _describe_time(tally: Tally, name: str) -> dict[str, Any]:
    steps, counts = np.array(sorted((s, n) for (of, s), n in tally.times.items() if of == name)).T
    slowest = [
        {"rollout_id": id, "seconds": -time} for time, id in tally.earliest[_SLOWEST, name].items
    ]
    median, p99 = (
        min(
            _STEP ** int(steps[np.cumsum(counts).searchsorted(share * counts.sum())]),
            slowest[0]["seconds"],
        )
        for share in (0.5, 0.99)
    )
    return {"median": median, "p99": p99, "slowest": slowest}


def describe_samples(tally: Tally) -> list[dict[str, Any]]:
    sources = sorted(key for key in tally.earliest if isinstance(key, tuple) and key[0] == _SAMPLES)
    return [dict(item[-1]) for key in sources for item in tally.earliest[key].items]
