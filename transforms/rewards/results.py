"""What comes back from one reward call."""

from typing import Any, NamedTuple

# Squares of scores are summed over a run, and must stay finite.
LARGEST_SCORE = 1e100


class Failure(NamedTuple):
    reason: str
    sort: str  # the same for failures that have the same cause
    detail: str
    trace: str = ""


class Result(NamedTuple):
    score: float | None = None  # None, and no failure: the reward does not apply
    entries: dict[str, Any] | None = None
    failure: Failure | None = None

    def pack(self) -> tuple[Any, ...]:
        """As the built-in types that `marshal` takes."""
        return self.score, self.entries, self.failure and tuple(map(str, self.failure))

    @classmethod
    def unpack(cls, packed: tuple[Any, ...]) -> "Result":
        score, entries, failure = packed
        return cls(score, entries, failure and Failure(*failure))
