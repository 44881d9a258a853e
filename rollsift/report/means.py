"""The means that the manifest and the summary give, from scores/."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.moments import Moments
from rollsift.data.segments import Groups, top_means
from rollsift.report.tables import MOST_SOURCES, SOURCE, Tables, double

_TOP_PERCENTS = (10, 25, 50, 100)


def describe_total(tables: Tables) -> dict[str, Any]:
    """Returns the manifest's `reward`: its mean, its std, and the means of the groups' best."""
    rewards = tables.histograms[columns.REWARD]
    if not rewards.total:
        return {"mean": 0.0, "std": 0.0, "top_means": dict.fromkeys(map(str, _TOP_PERCENTS), 0.0)}
    # Squares of the distances to the median lose nothing to a large mean.
    median, span = rewards.quantile(0.5), 2.0 ** math.frexp(rewards.max - rewards.min)[1]
    distance = f"((reward - {double(median)}) / {double(span)} * {double(2.0**31)})"
    ((mean, shift, square),) = tables.rows(
        f"SELECT {tables.mean(columns.REWARD)}, avg(({distance} * {double(2.0**31)})::BIGINT), "
        f"avg(({distance} * {distance})::BIGINT) FROM scored"
    )
    std = span * math.sqrt(max(0, square / 2**62 - (shift / 2**62) ** 2))
    return {
        "mean": mean,
        "std": std,
        "top_means": None if tables.first_wave else _top_means(tables),
    }


def _top_means(tables: Tables) -> dict[str, float]:
    """Returns for each p the groups' mean reward from their (100 - p)th percentile up."""
    # Of the groups that have the same rewards, only one is looked at.
    rollouts = tables.batches(
        f"""
        SELECT id AS group_id, copies, reward FROM scored JOIN (
            SELECT min(id) AS id, count(*) AS copies FROM {tables.by_group} GROUP BY size, signature
        ) ON hash(scored.group_id) = id ORDER BY id
        """
    )
    totals = dict.fromkeys(_TOP_PERCENTS, Moments())
    for batch in _in_whole_groups(rollouts):
        groups = Groups(batch)
        copies = batch["copies"].to_numpy()[groups.starts]
        found = top_means(batch[columns.REWARD].to_numpy(), groups, _TOP_PERCENTS)
        for percent, means in zip(_TOP_PERCENTS, found, strict=True):
            totals[percent] += Moments.of_groups(copies, means, np.zeros(0))
    return {str(percent): total.mean() for percent, total in totals.items()}


def _in_whole_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cuts batches that are sorted by `group_id` anew, so that no group spans two."""
    rest: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        batch = columns.mark(batch, columns.GROUP_ID, {columns.OURS: b""})
        if last := Groups(batch).starts[-1]:
            yield pa.concat_batches([*rest, batch[:last]])
            rest = []
        rest.append(batch[last:])
    yield pa.concat_batches(rest)


def kept_advantage(tables: Tables) -> float:
    """Returns the mean advantage of the kept rows."""
    found = tables.rows(
        f"SELECT {tables.mean(columns.ADVANTAGE)} FROM scores WHERE outcome = 'kept'"
    )
    return (found and found[0][0]) or 0.0


def describe_each(tables: Tables, rewards: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Returns how many rollouts each reward scored, and its mean, also in the largest sources."""
    names = {name: columns.reward_column(name) for name in rewards}
    each = "".join(f", count({tables.column(c)}), {tables.mean(c)}" for c in names.values())
    wholes = tables.rows(f"SELECT count(data_source){each} FROM fair_scores")
    nothing: tuple[Any, ...] = (0, *(0, None) * len(names))
    named, *whole = wholes[0] if wholes else nothing
    sources = []
    if named:
        sources = tables.rows(
            f"SELECT {SOURCE} AS source{each} FROM fair_scores "
            f"GROUP BY source ORDER BY count(*) DESC, source LIMIT {MOST_SOURCES}"
        )
    described: dict[str, dict[str, Any]] = {}
    for at, name in enumerate(names):
        found = {row[0]: row[1 + 2 * at : 3 + 2 * at] for row in sorted(sources)}
        described[name] = {
            "scored": whole[2 * at],
            "mean": whole[2 * at + 1],
            "by_data_source": {
                source: {"scored": count, "mean": mean}
                for source, (count, mean) in found.items()
                if source and count
            },
        }
        if named and (unlisted := whole[2 * at] - sum(count for count, _ in found.values())):
            described[name]["scored_in_unlisted_sources"] = unlisted
    return described
