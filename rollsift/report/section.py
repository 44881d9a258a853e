"""What a section of the report declares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import pyarrow as pa

from rollsift import registry
from rollsift.data.statistics import Statistics
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html
from rollsift.report.scored import Scored


class Section(ABC):
    """One question about a run. Each is a subclass, and a row in `registry.SECTIONS`.

    The `gather` methods run on the workers, for each batch that has rows. What they add to the
    statistics is summed over the run, and comes back to `draw`.
    """

    question: ClassVar[str]
    # Without this, long prompts and responses may be null here, and still be in their files.
    reads_text: ClassVar[bool] = False

    def gather_scored(self, statistics: Statistics, scored: Scored) -> None:
        """Sees every scored rollout with its advantage, before the filters."""
        return None

    def gather_rejected(self, statistics: Statistics, batch: pa.RecordBatch) -> None:
        """Sees every rejected row, in batches of one kind and one reason."""
        return None

    def gather_prompts(self, statistics: Statistics, batch: pa.RecordBatch) -> None:
        """Sees the rows that are written, where those are prompts."""
        return None

    @abstractmethod
    def draw(self, run: FinishedRun) -> Iterator[Html]:
        """Its cards. Without any, the section is left out."""

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        """What it adds to statistics.json."""
        return {}


def sections() -> dict[str, Section]:
    return {label: registry.resolve(row)() for label, row in registry.SECTIONS.items()}
