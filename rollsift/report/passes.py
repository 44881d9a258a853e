"""How many rollouts of each group pass, and pass@k, for the run and for each data source."""

from collections import Counter, defaultdict
from functools import lru_cache
from math import comb, fsum
from typing import NamedTuple

from rollsift.groups import passing
from rollsift.report.finished_run import FinishedRun
from rollsift.report.tables import MOST_SOURCES, SOURCE, Tables, once

_KS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 32, 64, 128, 256, 512, 1024)
Tally = Counter[tuple[int, int]]  # groups, by how many rollouts were judged and how many passed


class Passes(NamedTuple):
    """The groups' passes by one measure: all of them, and those of the largest sources."""

    whole: Tally
    by_source: dict[str, Tally]


@once
def passes_by_measure(run: FinishedRun) -> dict[str, Passes]:
    """Returns the measures that have a pass rate: the one that decides, the rewards, the others."""
    tables, decides = run.tables, passing.pass_metric(run.statistics)
    numbers = {decides: 0} if decides else {}
    for name in filter(tables.verdicts.__contains__, [*tables.rewards, *sorted(tables.measures)]):
        numbers.setdefault(name, 1 + list(tables.verdicts).index(name))
    found = {name: passes_of(tables, number) for name, number in numbers.items()}
    return {name: passes for name, passes in found.items() if passes.whole}


def passes_of(tables: Tables, verdict: int = 0) -> Passes:
    """Counts the groups by the run's own verdicts, or by others that `Tables.by_group` has."""
    passes = Passes(Counter(), defaultdict(Counter))
    # A group that never got to an answer says nothing of how hard its prompt is.
    for source, judged, passed, groups in tables.rows(
        f"SELECT source, judged{verdict}, passed{verdict}, count(*) FROM {_with_sources(tables)} "
        f"WHERE judged{verdict} > 0 AND (judged0 > 0 OR NOT cut_off) GROUP BY ALL ORDER BY ALL"
    ):
        passes.whole[judged, passed] += groups
        if source is not None:
            passes.by_source[source][judged, passed] = groups
    return passes


@once
def _with_sources(tables: Tables) -> str:
    """Returns SQL for `by_group` with each one's `source`, which is null beyond the largest."""
    if not tables.rows("SELECT 1 FROM groups WHERE data_source <> '' LIMIT 1"):
        return f"(SELECT *, '' AS source FROM {tables.by_group})"
    tables.rows(
        f"CREATE TABLE sources AS SELECT hash(group_id) AS id, {SOURCE} AS source FROM groups "
        f"WHERE source IN (SELECT {SOURCE} FROM groups WHERE scored > 0 "
        f"GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {MOST_SOURCES})"
    )
    return f"{tables.by_group} LEFT JOIN sources USING (id)"


def bands_of(tally: Tally) -> list[int]:
    """Counts the groups in which none, up to half, more than half, and all pass."""
    bands = [0] * 4
    for (size, passed), groups in tally.items():
        bands[3 if passed == size else (passed > 0) + (2 * passed > size)] += groups
    return bands


def pass_at(tally: Tally) -> dict[int, float]:
    """Returns, for each k that at least half of the groups reach, the mean over those groups."""
    found = {}
    for k in _KS:
        reach = {outcome: groups for outcome, groups in tally.items() if outcome[0] >= k}
        if reach and 2 * (count := sum(reach.values())) >= tally.total():
            found[k] = fsum(_chance(*outcome, k) * n for outcome, n in reach.items()) / count
    return found


@lru_cache(1 << 16)
def _chance(size: int, passed: int, k: int) -> float:
    draws = comb(size, k)
    return (draws - comb(size - passed, k)) / draws
