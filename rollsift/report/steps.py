"""What the rollouts of each training step were like."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollsift.data import columns
from rollsift.report.lengths import UNITS
from rollsift.report.tables import Tables, once

_MOST_STEPS = 256  # in a chart; beyond it, neighbouring steps are taken together
REWARD = "reward"
PASS_RATE, UNIFORM, CUT_OFF, REPEATED = _SHARES = ("pass_rate", "uniform", "cut_off", "repeated")
OF_GROUPS, SQUARED = " of groups", " of groups, squared"  # follow a name; they tell noise apart


@dataclass(frozen=True)
class BySteps:
    """For each series and each span of 2**`shift` steps, how many values it has and their mean.

    A mean of no values is NaN, and a series without any is absent.
    """

    shift: int = 0
    firsts: list[int] = field(default_factory=list)  # the step at which each span begins
    sizes: dict[str, np.ndarray] = field(default_factory=dict)
    means: dict[str, np.ndarray] = field(default_factory=dict)


@once
def by_steps(tables: Tables) -> BySteps:
    """Returns the series, or none without two steps to compare."""
    if tables.first_wave:  # too few of each group's rollouts are a fair sample
        return BySteps()
    if tables.rows("SELECT min(step) < max(step) FROM scores") != [(True,)]:  # by the footers
        return BySteps()
    steps = tables.rows("SELECT DISTINCT step FROM scored WHERE step NOTNULL")
    spans, shift = np.unique(np.array(steps, np.int64)), 0
    while len(spans) > _MOST_STEPS:
        spans, shift = np.unique(spans >> 1), shift + 1
    if len(spans) < 2:
        return BySteps()
    found = BySteps(shift, (spans << shift).tolist())

    def add(table: str, series: dict[str, tuple[str, str]]) -> None:
        """A series is SQL for its count and for its mean."""
        each = ", ".join(f"{count}, {mean}" for count, mean in series.values())
        rows = tables.rows(
            f"SELECT step >> {shift} AS span, {each} FROM {table} WHERE step NOTNULL "
            "GROUP BY span ORDER BY span"
        )
        values = np.array(rows, float).T[1:].reshape(len(series), 2, -1)
        for name, (sizes, means) in zip(series, values, strict=True):
            if sizes.any():
                found.sizes[name], found.means[name] = sizes.astype(np.int64), means

    def plain(sql: str) -> tuple[str, str]:
        return f"count({sql})", f"avg({sql})"

    own = [*tables.rewards.values()] if len(tables.rewards) > 1 else []
    series = {n: (f"count({tables.column(n)})", tables.mean(n)) for n in (REWARD, *own)}
    series |= {PASS_RATE: plain("passed::INT"), CUT_OFF: plain("cut_off::INT")}
    add("scored", series | {unit: plain(unit) for unit in UNITS})
    series = {UNIFORM: plain("uniform::INT")}
    for name in (REWARD, *UNITS):
        series |= {name + OF_GROUPS: plain(name), name + SQUARED: plain(f"{name} * {name}")}
    add(_groups_by_step(tables), series)
    # Pictures have no length, and two paths differ whatever the pictures.
    alike = (
        "(SELECT step, count(coalesce(tokens, bytes)) AS copies FROM scored "
        "GROUP BY step, hash(hash(group_id), response_digest))"
    )
    add(alike, {REPEATED: ("sum(copies)", "sum(greatest(copies - 1, 0)) / sum(copies)")})
    return found


@once
def _groups_by_step(tables: Tables) -> str:
    """Returns the name of a table of the groups' means. One of --group_by counts at each step."""
    tables.rows(
        "CREATE TABLE by_step AS SELECT step, hash(group_id) AS id, "
        f"{tables.mean(REWARD)} AS reward, avg(tokens) AS tokens, avg(bytes) AS bytes, "
        "CASE WHEN count(*) > 1 THEN min(scored.reward) = max(scored.reward) END AS uniform, "
        "bool_or(passed) AS solved FROM scored WHERE step NOTNULL GROUP BY step, id"
    )
    return "by_step"


def series_of(tables: Tables) -> dict[str, Any]:
    """Returns the means by step, as statistics.json has them."""
    found = by_steps(tables)
    if not found.firsts:
        return {}
    own = sorted(name for name in found.means if name.startswith(columns.reward_column("")))
    return {
        "step": found.firsts,
        "steps_in_each": 1 << found.shift,
        "rollouts": found.sizes[REWARD].tolist(),
        "means": {
            name: [None if np.isnan(mean) else float(f"{mean:.5g}") for mean in found.means[name]]
            for name in (REWARD, *own, *_SHARES, *UNITS)
            if name in found.means
        },
    }


@once
def progress(tables: Tables) -> dict[str, int]:
    """Follows prompts from their first step to their last, by content, as ids may be given anew."""
    ((again, solved, regressed),) = tables.rows(
        f"""
        SELECT count(*), count(*) FILTER (last & 1 > first & 1),
            count(*) FILTER (last & 1 < first & 1)
        FROM (
            SELECT min(2 * b.step + solved::INT) AS first, max(2 * b.step + solved::INT) AS last
            FROM {_groups_by_step(tables)} b JOIN groups ON id = hash(group_id)
            WHERE solved NOTNULL AND prompt_digest NOTNULL GROUP BY hash(prompt_digest)
        ) WHERE first >> 1 < last >> 1
        """
    )
    return {"seen_again": again, "solved": solved, "regressed": regressed, "is_sample": False}
