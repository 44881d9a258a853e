"""What the manifest says about each reward: its failures, its time, and samples."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, positions
from rollsift.data.by_source import rank_sources
from rollsift.data.conversion import as_text
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.media.responses import is_inline, media_of
from rollsift.rewards.budget import CALLS, FAILURES, FIRST_FAILURES, FailureKey
from rollsift.rewards.parts import Part
from rollsift.rewards.reward import CalledReward, Reward
from rollsift.rewards.scores import RewardScores

HOSTS_REACHED = Statistic[set[str]]("hosts from which a reward was given pictures or clips", set)
_REWARDS = Statistic[set[tuple[int, str, str, str, float]]]("place, whole, name, spec, weight", set)
_TIMES = Statistic[dict[str, Counter[int]]]("calls by their time", dict)
_SLOWEST = Statistic[dict[str, Earliest]]("slowest calls", dict)
_SAMPLES = Statistic[dict[str, Earliest]]("samples to examine", dict)
_NOTES = Statistic[dict[str, Counter[str]]]("notes on the scores", dict)
_SLOWEST_SHOWN, _NOTES_SHOWN = 5, 10
_MOST_HOSTS = 1000
_MOST_NOTES, _OTHER_NOTES = 100, "other notes"  # from one batch
_STEP = 1.02  # times are counted in bins this far apart, so a percentile is within 1%
_LONGEST_SAMPLE = 2000


def record_each(
    statistics: Statistics,
    batch: pa.RecordBatch,
    scored: list[tuple[Reward, RewardScores]],
    parts: Mapping[str, list[Part]] = {},
) -> None:
    for place, (reward, scores) in enumerate(scored):
        statistics.add(_REWARDS, {(place, "", reward.name, str(reward), reward.weight)})
        for part in parts.get(reward.name, ()):
            statistics.add(_REWARDS, {(place, reward.name, part.name, str(reward), part.weight)})
        if isinstance(reward, CalledReward):
            _record_calls(statistics, batch, reward.name, scores)


def _record_calls(
    statistics: Statistics, batch: pa.RecordBatch, name: str, scores: RewardScores
) -> None:
    position = batch[columns.POSITION].to_numpy()
    failures: Counter[FailureKey] = Counter()
    first: dict[FailureKey, Earliest] = {}
    for row in sorted(scores.failures, key=position.__getitem__):
        failure = scores.failures[row]
        key = (name, str(failure.reason), failure.sort)
        failures[key] += 1
        first.setdefault(key, Earliest(1, [(int(position[row]), failure)]))
    statistics.add(CALLS, Counter({name: batch.num_rows}))
    record_notes(statistics, name, scores)
    statistics.add(FAILURES, failures).add(FIRST_FAILURES, first)
    bins = np.round(np.log(np.maximum(scores.seconds, 1e-7)) / np.log(_STEP)).astype(np.int64)
    steps, counts = (part.tolist() for part in np.unique(bins, return_counts=True))
    statistics.add(_TIMES, {name: Counter(dict(zip(steps, counts, strict=True)))})
    # The rollouts of a shared call have one time, and only the first is named.
    slowest = np.unique(-scores.seconds, return_index=True)[1][:_SLOWEST_SHOWN]
    ids = positions.rollout_ids(batch.take(slowest)).to_pylist()
    items = list(zip((-scores.seconds[slowest]).tolist(), ids, strict=True))
    statistics.add(_SLOWEST, {name: Earliest(_SLOWEST_SHOWN, items)})


def record_notes(statistics: Statistics, name: str, scores: RewardScores) -> None:
    statistics.add(_NOTES, {name: _commonest(scores.notes, _MOST_NOTES)})


def record_hosts(statistics: Statistics, batch: pa.RecordBatch) -> None:
    for name in (columns.RESPONSE, columns.MEDIA_ROOT, columns.MEDIA_FOLDER):
        if arrow_types.is_text((paths := columns.optional(batch, name)).type):
            found = pc.extract_regex(paths, r"(?P<host>\w+://[^/?#]*)").drop_null().field(0)
            statistics.add(HOSTS_REACHED, set(found.unique()[:_MOST_HOSTS].to_pylist()))


def record_samples(statistics: Statistics, kept: pa.RecordBatch, count: int) -> None:
    position, item = (kept[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
    order = order_by(position, item)
    codes, sources = rank_sources(columns.optional(kept, columns.DATA_SOURCE))
    for code, source in enumerate(sources.to_pylist()):
        samples = [
            (int(position[row]), int(item[row]), _sample(kept[row : row + 1], source))
            for row in order[codes[order] == code][:count].tolist()
        ]
        statistics.add(_SAMPLES, {source: Earliest(count, samples)})


def _sample(row: pa.RecordBatch, source: str) -> tuple[tuple[str, Any], ...]:
    def shown(column: str) -> str | None:
        if is_inline((values := columns.optional(row, column)).type) and column == columns.RESPONSE:
            return str(media_of(row, [0])[0])
        text, half = as_text(values)[0].as_py(), _LONGEST_SAMPLE // 2
        return f"{text[:half]} [...] {text[-half:]}" if len(text or "") > 2 * half else text

    return (
        ("data_source", source),
        ("rollout_id", positions.rollout_ids(row)[0].as_py()),
        ("prompt", shown(columns.PROMPT)),
        ("response", shown(columns.RESPONSE)),
        ("ground_truth", shown(columns.GROUND_TRUTH)),
        ("reward", row[columns.REWARD][0].as_py()),
    )


def describe_each(statistics: Statistics) -> dict[str, Any]:
    described = {}
    for _, whole_of, name, spec, weight in sorted(statistics[_REWARDS]):
        failures: Counter[str] = Counter()
        for (of, reason, _), count in sorted(statistics[FAILURES].items()):
            failures[reason] += count * (of == name)
        described[name] = {
            "spec": spec,
            "weight": weight,
            "failures": dict(+failures),
            "notes": dict(_commonest(statistics[_NOTES].get(name, Counter()), _NOTES_SHOWN)),
            "seconds": _describe_time(statistics, name) if statistics[CALLS][name] else None,
        }
        if whole_of:
            described[name]["part_of"] = whole_of
    return described


def _commonest(notes: Counter[str], most: int) -> Counter[str]:
    """Keeps the commonest notes, and counts the rest together."""
    ranked = sorted(notes.keys() - {_OTHER_NOTES}, key=lambda note: (-notes[note], note))
    kept = Counter({note: notes[note] for note in ranked[:most]})
    return kept + Counter({_OTHER_NOTES: notes.total() - kept.total()})


def _describe_time(statistics: Statistics, name: str) -> dict[str, Any]:
    steps, counts = np.array(sorted(statistics[_TIMES][name].items())).T
    slowest = [
        {"rollout_id": id, "seconds": -time} for time, id in statistics[_SLOWEST][name].items
    ]
    median, p99 = (
        min(
            _STEP ** int(steps[np.cumsum(counts).searchsorted(share * counts.sum())]),
            slowest[0]["seconds"],
        )
        for share in (0.5, 0.99)
    )
    return {"median": median, "p99": p99, "slowest": slowest}


def describe_samples(statistics: Statistics) -> list[dict[str, Any]]:
    samples = statistics[_SAMPLES]
    return [dict(item[-1]) for source in sorted(samples) for item in samples[source].items]
