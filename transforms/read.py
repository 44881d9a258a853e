"""Reads prompts or rollouts: CSV, TSV, JSON Lines, Parquet, and text for prompts."""

from collections.abc import Iterator

import apache_beam as beam

from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.readers.plan import FileRange, SourcePlan, read_range
from rollsift.readers.sources import Source
from rollsift.settings.stages import ReadSettings
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.rows import Accounts, Rows, Stage, advance
from rollsift.transforms.engine.shuffle import spread
from rollsift.transforms.engine.step import each, run_step


class _Read(Stage):
    kind: Kind

    def __init__(
        self, source: Source, settings: ReadSettings | None = None, *, joined: bool = False
    ) -> None:
        """`joined` says that prompts and rollouts are both read, with the same settings.

        The bounds then apply to the prompts alone, a named field may be on either side, and
        rollouts that have a prompt id need no prompt.
        """
        super().__init__()
        self.plan = SourcePlan(source, self.kind, settings or ReadSettings(), joined)

    def expand(self, begin: beam.pvalue.PBegin) -> Rows:
        files = [("the source", file.place) for file in self.plan.files]
        Workers.of(begin.pipeline).check_reach(files)
        tasks = [*self.plan.ranges, self.plan.opening()]
        dealt = spread(begin | beam.Impulse(), "Ranges", lambda _: tasks)
        return advance(Accounts(), run_step(dealt, "Read", each(_read)), self.plan.schema)


def _read(task: FileRange | Outcome) -> Outcome | Iterator[Outcome]:
    return task if isinstance(task, Outcome) else read_range(task)


class ReadKoalaPrompts(_Read):
    """Reads prompts, Koala-36M's or any others, and keeps those within the quality bounds."""

    kind = Kind.PROMPT


class ReadRollouts(_Read):
    """Reads rollouts. A row with a list of responses becomes one row for each."""

    kind = Kind.ROLLOUT
