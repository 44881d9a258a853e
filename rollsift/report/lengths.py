"""The mean reward and advantage of the responses of each length."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollsift.data import columns, texts
from rollsift.data.numeric import as_floats
from rollsift.data.statistics import Statistic, Statistics
from rollsift.media.responses import kinds_marked
from rollsift.report.exact_sums import exact_sums, mean_of
from rollsift.report.scored import Scored

_LONGEST = 2**31 - 1
_FINE_BITS = 2  # four bins for each doubling of the length
_ENOUGH = 30


class Band(NamedTuple):
    """The responses from `least` up to `beyond` in length, and their means."""

    least: int
    beyond: int
    rollouts: int
    reward: float
    advantage: float


@dataclass(frozen=True)
class ByLength:
    """Exact sums, by the bin of the length."""

    rollouts: Counter[int]
    rewards: Counter[int]
    advantages: Counter[int]

    def __add__(self, other: "ByLength") -> "ByLength":
        sums = [Counter(mine) for mine in vars(self).values()]
        for total, theirs in zip(sums, vars(other).values(), strict=True):
            total.update(theirs)  # + would drop the negative ones
        return ByLength(*sums)

    def bands(self) -> list[Band]:
        """Bands of equal width on a log scale, each widened until it has enough for a mean."""
        total = self.rollouts.total()
        enough = max(min(_ENOUGH, total // 5), total // 500)
        spans: list[list[int]] = []
        for last in sorted(self.rollouts):
            if not spans or sum(self.rollouts[bin] for bin in spans[-1]) >= enough:
                spans.append([])
            spans[-1].append(last)
        if len(spans) > 1 and sum(self.rollouts[bin] for bin in spans[-1]) < enough:
            spans[-2:] = [spans[-2] + spans[-1]]
        bands = []
        for span in spans:
            count, *sums = (sum(part[bin] for bin in span) for part in vars(self).values())
            ends = _least_in(span[0]), _least_in(span[-1] + 1)
            bands.append(Band(*ends, count, *(mean_of(part, count) for part in sums)))
        return bands


LENGTHS = Statistic[dict[str, ByLength]]("rewards by length, for each unit", dict)


def _least_in(bin: int) -> int:
    """The shortest length in a bin. Bin 0 holds the empty responses."""
    doublings, part = divmod(bin - 1, 1 << _FINE_BITS)
    return 0 if bin == 0 else -(-(((1 << _FINE_BITS) + part) << doublings) >> _FINE_BITS)


def lengths_by_unit(scored: Scored) -> dict[str, np.ndarray]:
    """Each response's length in one unit, tokens if they are known, and NaN in the other."""
    batch, found = scored.batch, {}
    if kinds_marked(batch.schema):  # a path's length, or a file's, is not the sample's
        return {}
    given = as_floats(columns.optional(batch, columns.RESPONSE_LENGTH))
    if (usable := (given >= 0) & (given <= _LONGEST)).any():
        found["tokens"] = np.where(usable, np.floor(given), np.nan)
    if usable.all():
        return found
    if columns.RESPONSE_BYTES in batch.schema.names:
        found["bytes"] = np.where(usable, np.nan, batch[columns.RESPONSE_BYTES].to_numpy())
    elif columns.RESPONSE in batch.schema.names:
        responses = batch[columns.RESPONSE]
        # Token ids always have a response_length, unless the file's own is unusable.
        if texts.unit_of(responses.type) == "bytes":
            found["bytes"] = np.where(usable, np.nan, texts.lengths(responses))
    return found


def record_lengths(statistics: Statistics, scored: Scored) -> None:
    for unit, lengths in lengths_by_unit(scored).items():
        rows = ~np.isnan(lengths)
        # A float's exponent and first bits are its logarithm. An empty response counts as 7/8.
        bits = np.maximum(lengths[rows], 0.875).view(np.int64)
        bins = (bits >> (52 - _FINE_BITS)) - ((1023 << _FINE_BITS) - 1)
        counts = np.bincount(bins)
        by_length = ByLength(
            Counter({bin: int(counts[bin]) for bin in np.flatnonzero(counts).tolist()}),
            *(exact_sums(values[rows], bins) for values in (scored.reward, scored.advantage)),
        )
        statistics.add(LENGTHS, {unit: by_length})
