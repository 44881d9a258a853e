"""Runs a plain function as a DoFn, and sends each part of its outcome to an output of its own."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

import apache_beam as beam
import pyarrow as pa
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

import rollsift
from rollsift.data.ledger import Outcome
from rollsift.data.tally import Tally
from rollsift.errors import RunError
from rollsift.run_state import MONITOR
from rollsift.transforms.engine import coder  # noqa: F401 (registers itself)

# With threads, the local runner flushes each output once a second without locking out the thread
# that writes to it, and loses what is written meanwhile. A batch job needs no such flush.
worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0


class Step(Protocol):
    """Lives for one bundle, and may hold elements back until its end."""

    def add(self, element: Any) -> Iterable[Outcome]: ...

    def flush(self) -> Iterable[Outcome]: ...

    def close(self) -> None: ...


class Outputs(NamedTuple):
    kept: beam.PCollection
    rejected: beam.PCollection
    groups: beam.PCollection
    tally: beam.PCollection


class _Each:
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


class _StepFn(beam.DoFn):
    def __init__(self, make_step: Callable[[], Step]) -> None:
        self._make_step = make_step
        self._step: Step | None = None
        self._launched_by = rollsift.__version__

    def __dir__(self) -> list[str]:
        """Beam searches every method for state and timers, a dozen times for each step."""
        return ["process"]

    def default_type_hints(self) -> IOTypeHints:
        """Beam reads annotations slowly, and `run_step` gives the types."""
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        return beam.typehints.Any

    def start_bundle(self) -> None:
        if self._launched_by != rollsift.__version__:
            raise RunError(
                f"the job was launched by rollsift {self._launched_by}, and a worker has "
                f"{rollsift.__version__}. Install the same version on both"
            )
        self.teardown()
        self._step, self._tally = self._make_step(), Tally()

    def process(self, element: Any) -> Iterator[Any]:
        for tag, value in self._parts(lambda step: step.add(element)):
            yield beam.pvalue.TaggedOutput(tag, value)

    def finish_bundle(self) -> Iterator[Any]:
        for tag, value in self._parts(lambda step: step.flush()):
            yield beam.pvalue.TaggedOutput(tag, GlobalWindows.windowed_value(value))
        # One for the bundle, because the local runner holds every tally in memory.
        if any(vars(self._tally).values()):
            yield beam.pvalue.TaggedOutput("tally", GlobalWindows.windowed_value(self._tally))

    def teardown(self) -> None:
        if self._step:
            self._step.close()

    def _parts(self, run: Callable[[Step], Iterable[Outcome]]) -> Iterator[tuple[str, Any]]:
        assert self._step
        try:
            with MONITOR.watching():
                for outcome in run(self._step):
                    MONITOR.check()
                    yield from (("rejected", batch) for batch in outcome.rejected)
                    yield from (("groups", batch) for batch in outcome.groups)
                    self._tally.add(outcome.tally)
                    if outcome.kept is not None:
                        beam.metrics.Metrics.counter("rollsift", "rows_out").inc(len(outcome.kept))
                        yield "kept", outcome.kept
        except BaseException:
            self._step.close()
            raise


def run_step(
    elements: beam.PCollection, label: str, make_step: Callable[[], Step], **resource_hints: str
) -> Outputs:
    step = beam.ParDo(_StepFn(make_step)).with_resource_hints(**resource_hints)
    tagged = elements | label >> step.with_outputs(*Outputs._fields)
    outputs = Outputs(*(tagged[name] for name in Outputs._fields))
    for batches in (outputs.kept, outputs.rejected, outputs.groups):
        batches.element_type = pa.RecordBatch
    return outputs
