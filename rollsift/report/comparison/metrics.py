"""Each side's pass@k, rewards and length, and their differences with intervals paired by prompt."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import fsum
from typing import NamedTuple

import pyarrow as pa

from rollsift.groups.pass_scores import MOST_LEVELS
from rollsift.report.chance import Change, paired_interval
from rollsift.report.comparison.pairing import LENGTH, Pairing
from rollsift.report.passes import pass_at
from rollsift.report.tables import MOST_SOURCES, SOURCE

PASS_AT = "pass@"
_ROUNDING = 1e-9  # of a mean, which the order of the rows may change


class Metric(NamedTuple):
    """A mean over the prompts that both sides have. `low` and `high` bound the difference b - a."""

    a: float
    b: float
    difference: float
    low: float | None
    high: float | None
    prompts: int

    @property
    def beyond_chance(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high


Metrics = dict[str, Metric]


def measure(pairing: Pairing) -> tuple[Metrics, dict[str, Metrics]]:
    """Returns the metrics by name: of all prompts, and of each of the largest data sources."""
    names = _source_names(pairing)
    found: dict[int | None, Metrics] = defaultdict(dict)  # by the source's hash; None is all
    sources = pa.table({"named": pa.array(names, pa.uint64())})
    paired = "paired LEFT JOIN sources ON source = named"
    changes: dict[int | None, Counter[Change]] = defaultdict(Counter)
    for source, *change, prompts in pairing.rows(
        f"SELECT named, judged_a, passed_a, judged_b, passed_b, count(*) FROM {paired} "
        "WHERE least(judged_a, judged_b) > 0 GROUP BY ALL",
        sources=sources,
    ):
        for key in {source, None}:
            changes[key][tuple(change)] += prompts
    for key, tally in changes.items():
        found[key] |= _pass_metrics(tally, only_first=pairing.has_steps)
    for n, (metric, span) in enumerate(zip(pairing.measures, _spans(pairing), strict=True)):
        a, b = f"m{n}_a", f"m{n}_b"
        for is_all, source, prompts, ours, theirs, mean, variance, part in pairing.rows(
            f"SELECT grouping(named), named, count(*), favg({a}), favg({b}), favg(d), var_samp(d), "
            "avg(1 / least(size_a, size_b)) "
            f"FROM (SELECT *, {difference(a, b)} AS d FROM {paired}) "
            "WHERE d NOTNULL GROUP BY ROLLUP (named)",
            sources=sources,
        ):
            if prompts and (is_all or source is not None):
                found[source][metric] = _metric(prompts, ours, theirs, mean, variance, span * part)
    return found[None], {text: found[key] for key, text in names.items() if found[key]}


def difference(a: str, b: str) -> str:
    """Returns SQL for b - a of two means, which is 0 where only their rounding differs."""
    return f"if(abs({b} - {a}) <= {_ROUNDING} * abs({a}), 0, {b} - {a})"


def _source_names(pairing: Pairing) -> dict[int, str]:
    """Returns the largest sources' names by their hashes, or none if there is only one source."""
    named = " UNION ".join(f"SELECT {SOURCE} AS text FROM {side.groups}" for side in pairing.sides)
    found = pairing.rows(
        "SELECT source, text FROM (SELECT source, count(*) AS prompts FROM paired GROUP BY source) "
        f"JOIN ({named}) ON source = hash(text) ORDER BY prompts DESC, text LIMIT {MOST_SOURCES}"
    )
    return dict(found) if any(text for _, text in found) else {}


def _spans(pairing: Pairing) -> Iterator[float]:
    """Yields how far one rollout's flip moves each measure, or 0 for one of many levels."""
    for metric, sql in pairing.measures.items():
        # Its first rows tell, and an interval over more rows owes next to nothing to one flip.
        heads = (
            f"(SELECT {sql[side.letter]} AS value FROM {side.scores} LIMIT 100000)"
            for side in pairing.sides
        )
        ((levels, span),) = pairing.rows(
            f"SELECT count(DISTINCT value), max(value) - min(value) "
            f"FROM ({' UNION ALL '.join(heads)})"
        )
        yield span if 0 < levels <= MOST_LEVELS and metric != LENGTH else 0


def _pass_metrics(changes: Mapping[Change, int], only_first: bool) -> Metrics:
    """Returns pass@k for the powers of two, and the largest k, that half of the prompts reach."""
    sizes: Counter[tuple[int, int]] = Counter()
    for change, prompts in changes.items():
        sizes[min(change[0], change[2]), 0] += prompts
    reached = [1] if only_first else list(pass_at(sizes))
    ks = (k for k in reached if k & (k - 1) == 0 or k == max(reached))
    return {f"{PASS_AT}{k}": _pass_at(changes, k) for k in ks}


def _pass_at(changes: Mapping[Change, int], k: int) -> Metric:
    rates = [
        (prompts, _rates(*change[:2])[k], _rates(*change[2:])[k], k / size)
        for change, prompts in changes.items()
        if (size := min(change[0], change[2])) >= k
    ]
    total = sum(prompts for prompts, *_ in rates)
    a, b, grain = (fsum(rate[0] * rate[at] for rate in rates) / total for at in (1, 2, 3))
    squares = fsum(prompts * (after - before - (b - a)) ** 2 for prompts, before, after, _ in rates)
    return _metric(total, a, b, b - a, squares / max(total - 1, 1), grain, most=1)


@lru_cache(1 << 14)
def _rates(judged: int, passed: int) -> dict[int, float]:
    return pass_at(Counter({(judged, passed): 1}))


def _metric(
    prompts: int,
    a: float,
    b: float,
    mean: float,
    variance: float,
    grain: float,
    most: float = 1e308,
) -> Metric:
    if not (interval := paired_interval(prompts, mean, variance, grain)):
        return Metric(a, b, mean, None, None, prompts)
    return Metric(a, b, mean, max(interval.low, -most), min(interval.high, most), prompts)
