"""The means that the manifest and the summary give, from scores/."""

import math
from collections.abc import Iterable
from typing import Any

from rollsift.data import columns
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
    return {"mean": mean, "std": std, "top_means": _top_means(tables)}


def _top_means(tables: Tables) -> dict[str, float]:
    """For each p, the mean over groups of their rewards at or above the (100 - p)th percentile."""
    # The first value at or above an interpolated percentile is found without rounding.
    of_groups = ", ".join(
        f"avg(CASE WHEN up_to > ((size - 1) * {100 - p} + 99) // 100 THEN fixed END) AS top{p}"
        for p in _TOP_PERCENTS
    )
    totals = ", ".join(f"sum(top{p}::BIGINT::HUGEINT * copies)" for p in _TOP_PERCENTS)
    # Of the groups that have the same rewards, only one is sorted.
    ((groups, *sums),) = tables.rows(
        f"""
        WITH kinds AS (
            SELECT min(id) AS id, size::BIGINT AS size, count(*) AS copies
            FROM {tables.by_group} GROUP BY size, signature
        ), ranked AS (
            SELECT id, size, copies, {tables.fixed(columns.REWARD)} AS fixed,
                size - rank() OVER (PARTITION BY id ORDER BY reward DESC) + 1 AS up_to
            FROM scored JOIN kinds ON hash(group_id) = id
        )
        SELECT sum(copies), {totals}
        FROM (SELECT copies, {of_groups} FROM ranked GROUP BY id, copies)
        """
    )
    scale = tables.scale(columns.REWARD)
    return {str(p): total / groups / scale for p, total in zip(_TOP_PERCENTS, sums, strict=True)}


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
    wholes = tables.rows(f"SELECT count(data_source){each} FROM scores")
    nothing: tuple[Any, ...] = (0, *(0, None) * len(names))
    named, *whole = wholes[0] if wholes else nothing
    sources = []
    if named:
        sources = tables.rows(
            f"SELECT {SOURCE} AS source{each} FROM scores "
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
