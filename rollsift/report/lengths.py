"""The mean reward and advantage of the responses of each length."""

from itertools import accumulate
from typing import NamedTuple

from rollsift.data import columns
from rollsift.report.tables import Tables, once

TOKENS, BYTES = UNITS = ("tokens", "bytes")
_FINE_BITS = 2  # four bins for each doubling of the length
_ENOUGH = 30


class Band(NamedTuple):
    """The responses from `least` up to `beyond` in length, and their means."""

    least: int
    beyond: int
    rollouts: int
    reward: float
    advantage: float


@once
def bands_by_unit(tables: Tables) -> dict[str, list[Band]]:
    """Returns bands of equal width on a log scale, each widened until it has enough for a mean."""
    means = columns.REWARD, columns.ADVANTAGE
    found = tables.rows(
        f"""
        SELECT unit, length & -(1 << greatest(floor(log2(length + 0.5))::INT - {_FINE_BITS}, 0)),
            sum(rollouts), sum(rewards), coalesce(sum(advantages), 0)
        FROM (
            SELECT if(signed < 0, '{BYTES}', '{TOKENS}') AS unit,
                if(signed < 0, ~signed, signed) AS length, count(*) AS rollouts,
                sum({tables.fixed(means[0])}) AS rewards,
                sum({tables.fixed(means[1])}) AS advantages
            FROM (SELECT *, coalesce(tokens, ~response_bytes) AS signed FROM scored) GROUP BY signed
        ) WHERE length NOTNULL GROUP BY ALL ORDER BY ALL
        """
    )

    def band(bins: list[tuple[int, ...]]) -> Band:
        _, count, *sums = map(sum, zip(*bins, strict=True))
        beyond = bins[-1][0] + (1 << max(0, bins[-1][0].bit_length() - 1 - _FINE_BITS))
        each = (total / count / tables.scale(n) for total, n in zip(sums, means, strict=True))
        return Band(bins[0][0], beyond, count, *each)

    return {
        unit: list(map(band, _joined([row[1:] for row in found if row[0] == unit])))
        for unit in dict.fromkeys(row[0] for row in found)
    }


def _joined(bins: list[tuple[int, ...]]) -> list[list[tuple[int, ...]]]:
    """Puts thin neighbours together. A bin is its least length, its count and its sums."""
    before = [0, *accumulate(count for _, count, *_ in bins)]
    enough, starts = max(min(_ENOUGH, before[-1] // 5), before[-1] // 500), [0]
    for at in range(1, len(bins)):
        if min(before[at] - before[starts[-1]], before[-1] - before[at]) >= enough:
            starts.append(at)
    return [bins[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
