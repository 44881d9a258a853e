"""What a section of the report declares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from rollsift import registry
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html


class Section(ABC):
    """One question about a run. Each is a subclass, and a row in `registry.SECTIONS`.

    It takes its figures from the finished run, mostly by SQL on `run.tables`.
    """

    question: ClassVar[str]

    @abstractmethod
    def draw(self, run: FinishedRun) -> Iterator[Html]:
        """Yields its cards. Without any, the section is left out."""

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        """Returns what it adds to statistics.json."""
        return {}


def sections() -> dict[str, Section]:
    return {label: registry.resolve(row)() for label, row in registry.SECTIONS.items()}
