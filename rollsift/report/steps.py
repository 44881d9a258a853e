"""What the rollouts of each training step were like."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollsift.report.lengths import UNITS
from rollsift.report.tables import SOLVED, Tables, once

_MOST_STEPS = 1 << 14  # beyond it, neighbouring steps are taken together
REWARD = "reward"
PASS_RATE, UNIFORM, CUT_OFF, REPEATED = _SHARES = ("pass_rate", "uniform", "cut_off", "repeated")
NEEDLESS = "repeated, but for short answers that pass"
SHORT = 100  # bytes. A short answer that is right has few forms, so its copies are no fault
OF_GROUPS, SQUARED = " of groups", " of groups, squared"  # follow a name; they tell noise apart


@dataclass(frozen=True)
class BySteps:
    """For each series and each span of 2**`shift` steps, how many values it has and their mean.

    A mean of no values is NaN, and a series without any is absent.
    """

    shift: int = 0
    firsts: list[int] = field(default_factory=list)  # the first step that each span has
    lasts: list[int] = field(default_factory=list)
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
    spans = every = np.unique(np.array(steps, np.int64))
    shift = 0
    while len(spans) > _MOST_STEPS:
        spans, shift = np.unique(spans >> 1), shift + 1
    if len(spans) < 2:
        return BySteps()
    found = BySteps(
        shift,
        *(
            every[(every >> shift).searchsorted(spans, side) - (side == "right")].tolist()
            for side in ("left", "right")
        ),
    )

    def add(table: str, series: dict[str, tuple[str, str]]) -> None:
        """Adds some series, each of which is SQL for its count and for its mean."""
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

    scores = _scores(tables)
    series = {n: (f"count({tables.column(n)})", tables.mean(n)) for n in scores}
    series |= {PASS_RATE: plain(f"{_solved(tables)}::INT"), CUT_OFF: plain("cut_off::INT")}
    add("scored", series | {unit: plain(unit) for unit in UNITS})
    series = {UNIFORM: plain("uniform::INT")}
    for name, mean in (
        *((name, f"mean{n}") for n, name in enumerate(scores)),
        *zip(UNITS, UNITS, strict=True),
    ):
        series |= {name + OF_GROUPS: plain(mean), name + SQUARED: plain(f"{mean} * {mean}")}
    add(groups_by_step(tables), series)
    # Pictures have no length, and two paths differ whatever the pictures.
    alike = (
        "(SELECT step, count(coalesce(tokens, bytes)) AS copies, "
        f"bool_and(passed AND coalesce(response_bytes, 4 * tokens) < {SHORT}) AS is_excused "
        "FROM scored GROUP BY step, hash(hash(group_id), response_digest))"
    )
    share = "sum(CASE WHEN {} THEN greatest(copies - 1, 0) ELSE 0 END) / sum(copies)"
    tests = {REPEATED: "true", NEEDLESS: "is_excused IS NOT TRUE"}
    add(alike, {name: ("sum(copies)", share.format(test)) for name, test in tests.items()})
    return found


@once
def _solved(tables: Tables) -> str:
    """Returns SQL for whether a rollout passed, which is null in a run that has no pass rates."""
    return SOLVED if tables.rows("SELECT 1 FROM scores WHERE passed NOTNULL LIMIT 1") else "passed"


def _scores(tables: Tables) -> list[str]:
    """Returns the columns of the total, and of the scores that may differ from it."""
    alone = [*tables.rewards.values()] * (len(tables.rewards) == 1 and all(tables.weights.values()))
    return [REWARD, *(name for name in tables.measures.values() if name not in (REWARD, *alone))]


@once
def groups_by_step(tables: Tables) -> str:
    """Returns the name of a table of the groups' means. One of --group_by counts at each step."""
    means = "".join(f"{tables.mean(name)} AS mean{n}, " for n, name in enumerate(_scores(tables)))
    tables.rows(
        f"CREATE TABLE by_step AS SELECT step, hash(group_id) AS id, {means}"
        "avg(tokens) AS tokens, avg(bytes) AS bytes, "
        "CASE WHEN count(*) > 1 THEN min(reward) = max(reward) END AS uniform, "
        f"count({_solved(tables)})::INT AS judged, count(nullif(passed, false))::INT AS passes "
        "FROM scored WHERE step NOTNULL GROUP BY step, id"
    )
    return "by_step"


def series_of(tables: Tables) -> dict[str, Any]:
    """Returns the means by step, as statistics.json has them."""
    found = by_steps(tables)
    if not found.firsts:
        return {}
    own = sorted({*_scores(tables)}.intersection(tables.rewards.values()) - {REWARD})
    return {
        "step": found.firsts,
        **({"last_step": found.lasts} if found.shift else {}),
        "steps_in_each": 1 << found.shift,
        "rollouts": found.sizes[REWARD].tolist(),
        "means": {
            name: [None if np.isnan(mean) else float(f"{mean:.5g}") for mean in found.means[name]]
            for name in (REWARD, *own, *_SHARES, *UNITS)
            if name in found.means
        },
    }
