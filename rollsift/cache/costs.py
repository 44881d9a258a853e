"""What a run paid for and what it reused, as statistics."""

from dataclasses import astuple, dataclass
from operator import add

from rollsift.data.statistics import Statistic


@dataclass(frozen=True)
class Cost:
    """Some generated rollouts, or some rollouts that one reward was called for."""

    count: int = 0
    seconds: float = 0.0  # with every process or connection at work
    tokens: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Costs:
    """The work that was done in this run, and that which it took from earlier ones."""

    paid: Cost = Cost()
    reused: Cost = Cost()

    def __add__(self, other: "Costs") -> "Costs":
        return Costs(self.paid + other.paid, self.reused + other.reused)

    @property
    def whole(self) -> Cost:
        return self.paid + self.reused


GENERATION_COSTS = Statistic("what generating cost", Costs)
SCORING_COSTS = Statistic[dict[str, Costs]]("what each reward cost", dict)
