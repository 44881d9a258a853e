"""Applies the quality bounds, and keeps for the report what they were applied to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, ranks
from rollsift.data import fields
from rollsift.data.columns import to_numpy
from rollsift.data.conversion import as_text
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.data.statistics import Statistic, Statistics
from rollsift.settings.read import percentile_in

QUALITY = Statistic[dict[str, Histogram]]("quality scores", dict)
# By the score's name, the limit, and whether that is the least.
OUTSIDE = Statistic[dict[tuple[str, float, bool], int]]("rows outside a bound", dict)


# By the flags of percentiles that are not known yet. The reader's caller takes them out.
MEASURED = Statistic[dict[str, np.ndarray]]("the numbers of one batch", dict)


class Bound(NamedTuple):
    """An inclusive limit on the score at a path. That of a percentile is infinite until known."""

    path: fields.Path
    limit: float
    is_least: bool
    percentile: Fraction | None = None
    flag: str = ""  # as the user gave it

    @classmethod
    def of(cls, flag: str, name: str, limit: float | str, path: fields.Path) -> "Bound":
        is_least, given = flag == "--min", f"{flag} {name}={limit}"
        if isinstance(limit, str):
            return cls(path, np.inf if is_least else -np.inf, is_least, percentile_in(limit), given)
        return cls(path, limit, is_least, None, given)

    def excludes(self, scores: np.ndarray) -> np.ndarray:
        """Marks the scores beyond the limit, in their own precision.

        There a float32 0.95 is not below 0.95.
        """
        with np.errstate(over="ignore"):
            limit = scores.dtype.type(self.limit)
        return scores < limit if self.is_least else scores > limit


def percentiles(bounds: Iterable[Bound]) -> dict[str, ranks.Rank]:
    sought = (bound for bound in bounds if bound.percentile is not None)
    return {
        bound.flag: partial(ranks.percentile, bound.percentile or Fraction()) for bound in sought
    }


def resolved(bounds: Iterable[Bound], found: Mapping[str, float]) -> tuple[Bound, ...]:
    """Gives each bound by a percentile the limit that was found.

    Where no row has a number, any limit will do.
    """
    return tuple(
        b if b.percentile is None else b._replace(limit=found.get(b.flag, 0.0), percentile=None)
        for b in bounds
    )


def apply_bounds(
    sieve: Sieve,
    bounds: Sequence[Bound],
    surveyed: Iterable[fields.Path] = (),
    follow: Callable[[fields.Path], pa.Array] | None = None,
) -> Statistics:
    """Rejects the rows that are out of bounds, and returns the figures for the report.

    `surveyed` are further columns to draw. `follow` gives the values at a path.
    """
    follow, scores = follow or partial(measures.follow, sieve.batch), {}
    for path in dict.fromkeys(bound.path for bound in bounds):
        scores[path] = _as_stored(stored := follow(path))
        bad = ~np.isfinite(scores[path])
        if bad.any():
            shown = pc.utf8_slice_codeunits(as_text(stored).cast(pa.string()).fill_null(""), 0, 40)
            detail = pc.binary_join_element_wise(f"{measures.name_of(path)} is '", shown, "'", "")
            sieve.reject(bad, Reason.BAD_SCORE, detail)
    statistics = Statistics()
    for bound in bounds:
        path, limit, is_least = bound[:3]
        outside = bound.excludes(scores[path])
        detail = f"{measures.name_of(path)} is {'below' if is_least else 'above'} {limit}"
        sieve.reject(outside, Reason.SCORE_OUT_OF_RANGE, detail)
        if bound.percentile is not None:
            statistics.add(MEASURED, {bound.flag: np.asarray(scores[path], float)})
    cuts = {(_name(b.path), b.limit, b.is_least): b for b in bounds}
    for key, bound in cuts.items():
        lost = bound.excludes(scores[bound.path]) & np.isfinite(scores[bound.path])
        statistics.add(OUTSIDE, {key: int(np.count_nonzero(lost))})
    scores |= {path: as_floats(follow(path)) for path in surveyed if path not in scores}
    drawn = {_name(path): Histogram.of(np.asarray(each, float)) for path, each in scores.items()}
    return statistics.add(QUALITY, drawn)


def _as_stored(values: pa.Array) -> np.ndarray:
    return to_numpy(values) if pa.types.is_floating(values.type) else as_floats(values)


def _name(path: fields.Path) -> str:
    """Returns a name that is the same for files that spell the column differently."""
    return fields.normalise(measures.name_of(path))
