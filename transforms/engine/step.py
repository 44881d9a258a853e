"""Runs a plain function as a DoFn, and sends each part of its outcome to an output of its own."""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from rollsift import installation, machine
from rollsift.data import sizes
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistics
from rollsift.errors import RunError
from rollsift.groups import score_rows
from rollsift.run_state import RunState
from rollsift.storage.spill import SpillFile, SpillIndex
from rollsift.transforms.engine import coder  # noqa: F401 (registers itself)
from rollsift.transforms.engine.workarounds import UnexaminedDoFn

_RUNS: weakref.WeakKeyDictionary[beam.Pipeline, RunState] = weakref.WeakKeyDictionary()
_WATCH = partial(machine.MemoryWatch, sizes.BUSY, sizes.SLACK)


def run_of(pipeline: beam.Pipeline) -> RunState:
    return _RUNS.get(pipeline) or _RUNS.setdefault(pipeline, RunState())


class Step(Protocol):
    """The work of a DoFn for one bundle. It may hold elements back until the bundle's end."""

    def add(self, element: Any) -> Iterable[Outcome | SpillFile]: ...

    def flush(self) -> Iterable[Outcome | SpillFile | SpillIndex]: ...

    def close(self) -> None: ...


class Outputs(NamedTuple):
    """A step's PCollections. It has None for those that it never sends anything to."""

    kept: beam.PCollection = None
    rejected: beam.PCollection = None
    groups: beam.PCollection = None
    accounts: beam.PCollection = None
    statistics: beam.PCollection = None
    spill_index: beam.PCollection = None
    spill_files: beam.PCollection = None


# Each output costs time when the graph is built, so a step names those that it has.
READER_TAGS = ("kept", "rejected", "accounts", "statistics")
FILTER_TAGS = ("kept", "rejected", "groups", "statistics")
FILTER_AND_ACCOUNT_TAGS = (*FILTER_TAGS, "accounts")
STATISTICS_TAGS = ("kept", "statistics")


class _Each:
    """A step that calls a function on each element, and holds nothing back."""

    def __init__(self, function: Callable[[Any], Outcome | Iterable[Outcome]]) -> None:
        self._function = function

    def add(self, element: Any) -> Iterable[Outcome]:
        made = self._function(element)
        return [made] if isinstance(made, Outcome) else made

    def flush(self) -> Iterable[Outcome]:
        return ()

    def close(self) -> None:
        pass


def each(function: Callable[[Any], Outcome | Iterable[Outcome]]) -> Callable[[], Step]:
    return partial(_Each, function)


class _StepFn(UnexaminedDoFn):
    """The DoFn that runs a `Step` for each bundle, and sends its outcomes to their outputs."""

    def __init__(self, make_step: Callable[[], Step], tags: Collection[str], run: RunState) -> None:
        self._make_step, self._tags, self._run = make_step, tags, run
        self._step: Step | None = None
        self._launched_by = installation.VERSION

    def start_bundle(self) -> None:
        self.teardown()
        with self._run.working():
            if self._launched_by != installation.VERSION:
                raise RunError(
                    f"the job was launched by rollsift {self._launched_by}, and a worker has "
                    f"{installation.VERSION}. Install the same version on both"
                )
        self._step, self._accounts, self._statistics = self._make_step(), Accounts(), Statistics()

    def process(self, element: Any) -> Iterator[Any]:
        for tag, value in self._parts(lambda step: step.add(element)):
            yield self._tagged(tag, value)
        if not isinstance(element, pa.RecordBatch):  # but a task, of which there are far fewer
            self._run.once(machine.MemoryWatch, _WATCH).look()

    def finish_bundle(self) -> Iterator[Any]:
        for tag, value in self._parts(lambda step: step.flush()):
            yield self._tagged(tag, GlobalWindows.windowed_value(value))
        self.teardown()
        machine.release_memory_beyond(sizes.IDLE)  # the next stage has other threads
        # One of each for the bundle, because the local runner holds them all in memory.
        for tag, total in (("accounts", self._accounts), ("statistics", self._statistics)):
            if total:
                yield self._tagged(tag, GlobalWindows.windowed_value(total))

    def teardown(self) -> None:
        """Lets go of the step, since the runner keeps this object after the stage has ended."""
        step, self._step = self._step, None
        if step:
            step.close()

    def _tagged(self, tag: str, value: Any) -> Any:
        assert tag in self._tags, f"the step has no output for its {tag}"
        return beam.pvalue.TaggedOutput(tag, value)

    def _parts(
        self, work: Callable[[Step], Iterable[Outcome | SpillFile | SpillIndex]]
    ) -> Iterator[tuple[str, Any]]:
        step = self._step
        assert step
        share = (demands := self._run.demands).quoted_share
        describe = partial(score_rows.describe, quoted_share=share) if share else None
        try:
            with self._run.working():
                for outcome in work(step):
                    self._run.check()
                    if not isinstance(outcome, Outcome):
                        is_index = isinstance(outcome, SpillIndex)
                        yield "spill_index" if is_index else "spill_files", outcome
                        continue
                    outcome.settle_rejects(demands.whole_rejects, describe)
                    yield from (("rejected", batch) for batch in outcome.rejected)
                    yield from (("groups", batch) for batch in outcome.groups)
                    self._accounts.merge(outcome.accounts)
                    self._statistics.merge(outcome.statistics)
                    if outcome.kept is not None:
                        beam.metrics.Metrics.counter("rollsift", "rows_out").inc(len(outcome.kept))
                        yield "kept", outcome.kept
        except BaseException:
            step.close()
            raise


def run_step(
    elements: beam.PCollection,
    label: str,
    make_step: Callable[[], Step],
    tags: Collection[str],
    **resource_hints: str,
) -> Outputs:
    step = beam.ParDo(_StepFn(make_step, tags, run_of(elements.pipeline)))
    tagged = elements | label >> step.with_resource_hints(**resource_hints).with_outputs(*tags)
    for tag in {"kept", "rejected", "groups"}.intersection(tags):
        tagged[tag].element_type = pa.RecordBatch
    return Outputs(**{tag: tagged[tag] for tag in tags})
