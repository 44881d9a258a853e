"""Adds up what earlier steps gave, and deals out the tasks that follow from it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import apache_beam as beam

from rollsift.data.accounts import Accounts
from rollsift.data.statistics import Statistics
from rollsift.storage.spill import SpillIndex
from rollsift.transforms.engine.step import run_of


class Totals(NamedTuple):
    """The sums of whatever was waited for."""

    accounts: Accounts
    statistics: Statistics
    spill_index: SpillIndex

    @classmethod
    def of_nothing(cls) -> "Totals":
        return cls(Accounts(), Statistics(), SpillIndex())


class _AddUp(beam.CombineFn):
    """Merges accounts, statistics and spill indexes into one `Totals`."""

    def create_accumulator(self) -> Totals:
        return Totals.of_nothing()

    def add_input(self, totals: Totals, more: Any) -> Totals:
        for part in more if isinstance(more, Totals) else [more]:
            total: Any = next(total for total in totals if type(total) is type(part))
            total.merge(part)
        return totals

    def merge_accumulators(self, each: Iterable[Totals]) -> Totals:
        return self.add_inputs(Totals.of_nothing(), each)

    def extract_output(self, totals: Totals) -> Totals:
        return totals


def gather(parts: Iterable[beam.PCollection], label: str) -> beam.PCollection:
    """Adds up accounts, statistics and indexes into one `Totals`, once their steps finish."""
    flat = tuple(parts) | f"{label}/Flatten" >> beam.Flatten()
    return flat | label >> beam.CombineGlobally(_AddUp())


def spread(
    one: beam.PCollection, label: str, plan: Callable[[Any], Iterable[Any]]
) -> beam.PCollection:
    """Deals out to the workers the tasks that `plan` makes of a single element."""
    run = run_of(one.pipeline)

    def numbered(element: Any) -> list[tuple[int, Any]]:
        with run.working():
            return list(enumerate(plan(element)))

    # Reshuffle's random keys would deal a few large tasks unevenly.
    return (
        one
        | f"{label}/Plan" >> beam.FlatMap(numbered)
        | f"{label}/Deal" >> beam.GroupByKey()
        | f"{label}/Tasks" >> beam.FlatMapTuple(lambda _, tasks: tasks)
    )
