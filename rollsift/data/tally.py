"""What the stages learn about a run. It travels as data, so a retried bundle counts once."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any, NamedTuple

from rollsift.data.moments import Moments
from rollsift.data.positions import Numbering, RangeCount
from rollsift.data.reasons import Kind


class Count(Enum):
    PROMPTS_JOINED = auto()
    IDS_WITH_SEVERAL_TEXTS = auto()
    GROUPS_WITH_SEVERAL_GOLDS = auto()
    GROUPS_WITH_METRIC = auto()
    GROUPS_WITHOUT_METRIC = auto()
    GROUPS_KEPT = auto()


class InputFile(NamedTuple):
    kind: Kind
    rank: int
    path: str
    bytes: int


@dataclass(frozen=True)
class Earliest:
    """The `limit` smallest of the tuples seen, which begin with a place in the input."""

    limit: int
    items: list[tuple[Any, ...]]

    def __add__(self, other: "Earliest") -> "Earliest":
        return Earliest(self.limit, sorted(self.items + other.items)[: self.limit])


@dataclass
class Tally:
    """Counters add up, sets unite, lists join, and the values of dicts are added."""

    inputs: set[InputFile] = field(default_factory=set)
    ranges: set[tuple[Kind, RangeCount]] = field(default_factory=set)
    taken: set[tuple[Kind, str, str]] = field(default_factory=set)  # a field, and its column
    read: Counter[Kind] = field(default_factory=Counter)
    rejected: Counter[tuple[str, str]] = field(default_factory=Counter)  # by kind and reason
    group_sizes: Counter[int] = field(default_factory=Counter)
    counts: Counter[Count] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)  # by reward
    failures: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # reward, reason, sort
    times: Counter[tuple[str, int]] = field(default_factory=Counter)  # by reward and bin
    moments: dict[Hashable, Moments] = field(default_factory=dict)
    earliest: dict[Hashable, Earliest] = field(default_factory=dict)
    figures: dict[Hashable, Any] = field(default_factory=dict)  # for the report
    facts: set[tuple[str, Any]] = field(default_factory=set)
    parked: list[Any] = field(default_factory=list)

    def add(self, other: "Tally") -> "Tally":
        for name in (f.name for f in fields(self)):
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, Counter | set):
                mine.update(theirs)
            elif isinstance(mine, list):
                mine.extend(theirs)
            else:
                for key, value in theirs.items():
                    mine[key] = mine[key] + value if key in mine else value
        return self

    def kind_written(self) -> Kind:
        """The kind of row in data/."""
        return Kind.ROLLOUT if Kind.ROLLOUT in self.read else Kind.PROMPT

    def numbering(self, kind: Kind) -> Numbering:
        return Numbering(count for of, count in self.ranges if of == kind)

    def all_of(self, fact: str) -> list[Any]:
        return [value for name, value in self.facts if name == fact]

    def figures_of(self, subject: str) -> dict[tuple[Any, ...], Any]:
        """The figures whose keys begin with `subject`, in the order of the rest of their keys."""
        keys = sorted(k for k in self.figures if isinstance(k, tuple) and k[0] == subject)
        return {key[1:]: self.figures[key] for key in keys}
