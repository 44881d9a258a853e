"""Adds up what earlier steps gave, and deals out the tasks that follow from it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import apache_beam as beam

from rollsift.data.accounts import Accounts
from rollsift.data.statistics import Statistics
from rollsift.storage.spill import SpillIndex
from rollsift.transforms.engine.step import run_of

NUMBERED = beam.typehints.KV[int, beam.typehints.Any]


class Totals(NamedTuple):
    """The sums of whatever was waited for."""

    accounts: Accounts
    statistics: Statistics
    spill_index: SpillIndex

    @classmethod
    def of_nothing(cls) -> "Totals":
        return cls(Accounts(), Statistics(), SpillIndex())


def gather(parts: Iterable[beam.PCollection], label: str) -> beam.PCollection:
    """Adds up accounts, statistics and indexes into one `Totals`, once their steps finish."""
    # CombineGlobally would gain nothing, as a bundle gives one of each, and has thrice the steps.
    first, *others = parts
    return (
        (first, *others, _nothing(first.pipeline, label))
        | f"{label}/Flatten" >> beam.Flatten()
        | f"{label}/Key" >> beam.Map(_under_one_key).with_output_types(NUMBERED)
        | f"{label}/Meet" >> beam.GroupByKey()
        | label >> beam.Map(_add_up)
    )


def _nothing(pipeline: beam.Pipeline, label: str) -> beam.PCollection:
    """Returns the pipeline's one empty `Totals`, so that a sum of no parts is still made."""
    if not hasattr(pipeline, "_rollsift_nothing"):
        start = pipeline | f"{label}/Start" >> beam.Impulse()
        pipeline._rollsift_nothing = start | f"{label}/Nothing" >> beam.Map(_no_totals)
    return pipeline._rollsift_nothing


def _no_totals(_: bytes) -> Any:
    return Totals.of_nothing()


def _under_one_key(part: Any) -> Any:
    return 0, part


def _add_up(keyed: Any) -> Any:
    totals = Totals.of_nothing()
    for more in keyed[1]:
        for part in more if isinstance(more, Totals) else [more]:
            total: Any = next(total for total in totals if type(total) is type(part))
            total.merge(part)
    return totals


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
