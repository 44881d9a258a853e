"""What the stages learn about a run, for its manifest and its report.

Statistics travel as data, because Beam's counters count a retried bundle twice. Each has a bounded
size, and adds up to the same in any order.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

V = TypeVar("V")


@dataclass(frozen=True)
class Statistic(Generic[V]):
    """The name and the type of a figure. Sets unite, dicts add by key, and the rest by `+`."""

    name: str  # which no other statistic has
    zero: Callable[[], V]


class Statistics:
    """The values of some statistics, over some of a run's batches."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def add(self, statistic: Statistic[V], value: V) -> Self:
        _plus(self._values, {statistic.name: value})
        return self

    def merge(self, other: "Statistics") -> Self:
        _plus(self._values, other._values)
        return self

    def __getitem__(self, statistic: Statistic[V]) -> V:
        return self._values[statistic.name] if statistic in self else statistic.zero()

    def __contains__(self, statistic: Statistic[Any]) -> bool:
        return statistic.name in self._values

    def __bool__(self) -> bool:
        return bool(self._values)


def _plus(total: Any, more: Any) -> Any:
    """Changes a set or a dict in place, and never takes `more`'s for its own."""
    if isinstance(more, set):
        total.update(more)
    elif isinstance(more, dict):
        for key, value in more.items():
            if key not in total and isinstance(value, set | dict):
                total[key] = type(value)()
            total[key] = _plus(total[key], value) if key in total else value
    else:
        return total + more
    return total


@dataclass(frozen=True)
class Earliest:
    """The `limit` smallest of the tuples seen, which mostly begin with a place in the input."""

    limit: int = 0
    items: list[Any] = field(default_factory=list)

    def __add__(self, other: "Earliest") -> "Earliest":
        limit = max(self.limit, other.limit)
        return Earliest(limit, sorted(self.items + other.items)[:limit])
