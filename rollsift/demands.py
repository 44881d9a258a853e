"""What the later stages of a pipeline ask of the earlier ones, which were built before them."""

from dataclasses import dataclass, field
from typing import NamedTuple


class PassDemand(NamedTuple):
    """What later stages ask of the step that marks passes."""

    metric: str | None = None  # --filter_metric
    is_settled: bool = False  # the filter has said what `metric` is
    needed_for: str | None = None  # what cannot do without a pass rate
    pass_rates: tuple[float, float] | None = None  # the filter's bounds, which hold for the exports


@dataclass
class Demands:
    """Grows while the pipeline is built. A step reads it only when it runs."""

    whole_rejects: bool = False  # the writer wants the rejected rows' own columns
    quoted_share: float = 0.0  # of the groups, whose text the report may quote; 0 without a writer
    passes: dict[str, PassDemand] = field(default_factory=dict)  # by the step that marks them
    text: dict[str, frozenset[str]] = field(default_factory=dict)  # that a step may not defer
    worker_processes: int = 1  # of a local run, which share the cores

    def require(self, step: str, names: frozenset[str]) -> None:
        """Tells a step that defers columns that a later stage reads these."""
        self.text[step] = names.union(self.text.get(step, ()))

    def merge(self, other: "Demands") -> None:
        """Adds a copy's demands. Each step has a copy, and one that was made early knows less."""
        self.whole_rejects |= other.whole_rejects
        self.quoted_share = max(self.quoted_share, other.quoted_share)
        self.worker_processes = max(self.worker_processes, other.worker_processes)
        for step, names in list(other.text.items()):
            self.require(step, names)
        for step, demand in other.passes.items():
            known = self.passes.get(step, demand)
            settled = known if known.is_settled else demand
            self.passes[step] = settled._replace(needed_for=known.needed_for or demand.needed_for)
