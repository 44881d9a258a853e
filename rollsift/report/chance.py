"""What "beyond chance" means: for one prompt's pass rate, and for a mean over many prompts."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

# A prompt's rollouts that were judged and that passed before, and then the same two after.
Change = tuple[int, int, int, int]
_EACH_WAY = 0.025  # the false discovery rate among the prompts that rose, and among those that fell
_Z = 1.959963984540054


def moved(changes: Mapping[Change, int]) -> dict[Change, int]:
    """Returns the changes that are beyond chance: 1 for a pass rate that rose, -1 for a fall.

    Each prompt gets Fisher's exact test. Of many prompts some would pass it by luck, so the
    threshold is the loosest at which shuffling each prompt's rollouts between the two sides would
    give at most one in forty of the prompts that are found. This is Benjamini and Hochberg's rule,
    in Heyse's form for discrete tests. If nothing changed, about one run in twenty finds any.

    Args:
        changes: how many prompts had each change. Give all of them, also those that stayed level.
    """
    fell = _rose({(*change[2:], *change[:2]): count for change, count in changes.items()})
    return dict.fromkeys(_rose(changes), 1) | {(*c[2:], *c[:2]): -1 for c in fell}


def can_move(before: int, after: int) -> bool:
    """Returns whether a prompt with so many rollouts on each side could ever move beyond chance."""
    return math.comb(before + after, before) * _EACH_WAY >= 1 if min(before, after) < 4 else True


def _rose(changes: Mapping[Change, int]) -> list[Change]:
    margins: Counter[tuple[int, int, int]] = Counter()
    for (before, passed_before, after, passed_after), count in changes.items():
        margins[before, after, passed_before + passed_after] += count
    if not margins:
        return []
    most = max(before + after for before, after, _ in margins)
    log_factorials = np.append(0, np.log(np.arange(1, most + 1)).cumsum())
    chances = {margin: _shuffled(*margin, log_factorials) for margin in margins}
    # Rounded, so that equal chances from different margins are equal.
    tails = {m: each[::-1].cumsum()[::-1].astype(np.float32) for m, each in chances.items()}
    p_values = np.array([tails[c[0], c[2], c[1] + c[3]][c[3]] for c in changes])

    def up_to(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        order = values.argsort()
        return np.append(0, weights[order].cumsum())[values[order].searchsorted(p_values, "right")]

    found = up_to(p_values, np.array(list(changes.values())))
    weights = np.concatenate([chances[margin] * count for margin, count in margins.items()])
    by_luck = up_to(np.concatenate(list(tails.values())), weights)
    threshold = p_values[(by_luck <= _EACH_WAY * found) & (p_values < 0.5)].max(initial=-1)
    return [change for change, p in zip(changes, p_values, strict=True) if p <= threshold]


def _shuffled(before: int, after: int, passed: int, log_factorials: np.ndarray) -> np.ndarray:
    """Returns the chance that 0, 1, 2... of the passes fall after, if the side does not matter."""

    def log_choices(of: int, taken: np.ndarray) -> np.ndarray:
        return -log_factorials[taken] - log_factorials[of - taken]

    least = max(0, passed - before)
    taken = np.arange(least, min(after, passed) + 1)
    logs = log_choices(after, taken) + log_choices(before, passed - taken)
    chances = np.exp(logs - logs.max())
    return np.append(np.zeros(least), chances / chances.sum())


class Interval(NamedTuple):
    """The ends of a 95% interval."""

    low: float
    high: float


def paired_interval(count: int, mean: float, variance: float, grain: float = 0) -> Interval | None:
    """Returns Student's interval for the mean of the prompts' differences. One prompt gives none.

    Args:
        variance: that of the differences, as a sample's.
        grain: how far one rollout that flips moves a prompt's figure, where that is a rate. One
            such flip is added to the spread, as in Agresti and Min's interval, because a few
            prompts that happen to agree do not show that there is no noise.
    """
    if count < 2:
        return None
    margin = _student(count - 1) * math.sqrt((variance + grain**2 / (count - 1)) / count)
    return Interval(mean - margin, mean + margin)


def _student(freedom: int) -> float:
    """Returns the 97.5th percentile of Student's t, by Fisher's expansion where that is close."""
    if freedom < 4:
        return (12.706, 4.303, 3.182)[freedom - 1]
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
