"""What an export is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift import registry
from rollsift.data import columns, fields, keys, verdicts
from rollsift.data.numeric import as_floats
from rollsift.data.segments import Groups
from rollsift.groups import passing, selection
from rollsift.groups.grouping import group_hashes
from rollsift.groups.metrics import reaches
from rollsift.media.responses import content_of
from rollsift.settings.output import ExportSettings

LEFT_OUT, WARNING, LABEL = "left out", "warning", "label"
FAILED, CUT_OFF = "reward_failed", "cut_off"


@dataclass(frozen=True)
class Context:
    """The exports' own settings, and those of other stages that bear on them."""

    settings: ExportSettings
    tokenizer: str | None = None
    is_raw: bool = False  # a text prompt is continued as it is, and is not the user's turn
    by_advantage: bool = False  # the estimator's order is not that of the summed rewards
    graders: tuple[str, ...] = ()  # the rewards that were called, as they were named
    source_reward: Mapping[str, str] = field(default_factory=dict)
    of_prompts: bool = False
    pass_rates: tuple[float, float] | None = None  # the least and the most that a group may have
    template_variables: Mapping[str, Any] = field(default_factory=dict)  # the generator's


class Candidates:
    """A batch of whole groups, or of prompts alone, and the notes that an export takes about it."""

    def __init__(self, batch: pa.RecordBatch, context: Context) -> None:
        self.batch, self.context, self.is_scored = batch, context, not context.of_prompts
        self.notes: Counter[tuple[str, str]] = Counter()
        if context.of_prompts:
            self.starts = np.arange(batch.num_rows)
            return
        self.groups = Groups(batch)
        self.starts = self.groups.starts
        # The number that --on_failure stands in for a score says nothing about the answer.
        self.failed = passing.failed(batch)
        # Nor does the overlong penalty make a right answer wrong.
        penalised = columns.UNPENALISED in batch.schema.names
        held_in = columns.UNPENALISED if penalised else columns.REWARD
        plain = as_floats(fields.require(batch, held_in, "the export"))
        for name in (columns.PROMPT, columns.RESPONSE):
            fields.require(batch, name, "the export")
        self.score = np.where(self.failed, np.nan, plain)
        self.is_cut_off = passing.is_cut_off(batch)
        self.draws = selection.tie_breakers(batch, context.settings.seed)

    def standing(self) -> np.ndarray:
        """Returns the values by which a group's rollouts are ranked, NaN for a failed one."""
        if not self.context.by_advantage:
            return self.score
        is_clipped = columns.UNCLIPPED in self.batch.schema.names
        advantages = self.batch[columns.UNCLIPPED if is_clipped else columns.ADVANTAGE]
        return np.where(np.isnan(self.score), np.nan, as_floats(advantages))

    def extremes(self, *wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best and the worst row of each group that has a score.

        The best is one of the `wanted` rows, where the group has any. The last mask counts most.
        """
        total, groups, standing = (
            as_floats(self.batch[columns.REWARD]),
            self.groups,
            self.standing(),
        )
        order = preferred = groups.order_by(ties := self.ties(), total, standing)  # NaN comes last
        if masks := [np.where(np.isnan(standing), np.nan, m) for m in wanted if not m.all()]:
            preferred = groups.order_by(ties, total, standing, *masks)
        scored = groups.stats(standing).size
        starts = groups.starts[scored > 0]
        return preferred[starts + scored[scored > 0] - 1], order[starts]

    def ties(self) -> np.ndarray:
        """Returns a hash of each response and the seed, which no order of the files changes."""
        said = keys.hashes_of(keys.key_of(content_of(self.batch[columns.RESPONSE])))
        return keys.mix(said + group_hashes(self.batch) + keys.of_seed(self.context.settings.seed))

    def ends(self, *wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `extremes`, and notes the groups that have no score as left out."""
        self.note(LEFT_OUT, FAILED, self.groups.stats(self.score).size == 0)
        return self.extremes(*wanted)

    def good(self, setting: str) -> np.ndarray:
        """Returns the rows that reach the threshold of this name, or without one, that passed."""
        least = getattr(self.context.settings, setting)
        return verdicts.passed(self.batch) == 1 if least is None else reaches(self.score, least)

    def note(self, sort: str, what: str, mask: np.ndarray) -> None:
        """Counts rows for the manifest. A warning has {} in place of its count."""
        self.notes[sort, what] += int(mask.sum())

    def without(self, rows: np.ndarray, mask: np.ndarray, reason: str) -> np.ndarray:
        self.note(LEFT_OUT, reason, mask)
        return rows[~mask]


class Chosen(NamedTuple):
    """The exported rows, and their columns."""

    rows: np.ndarray  # of the batch, one for each exported row
    columns: dict[str, pa.Array]
    beside: pa.RecordBatch | None = None  # columns of the input, which come through as they are


class ExportFormat(ABC):
    """A form that a trainer reads. Each is a subclass, and a row in `registry.EXPORTS`."""

    threshold: ClassVar[str | None] = None  # the setting without which it goes by a pass
    after_filter: ClassVar[bool] = False  # the command shows it only the groups that passed
    of_prompts: ClassVar[bool] = False  # it can also be made of prompts alone
    groups_at_once: ClassVar[int | None] = None  # where its rows are far larger than those given
    files: ClassVar[tuple[str, ...]] = ()  # in place of shards; each has all the rows of a {split}
    structs: ClassVar[tuple[str, ...]] = ()  # columns whose objects get the keys of all the others

    def is_of_groups(self, settings: ExportSettings) -> bool:
        """Returns whether it has at most one row for a group, and so counts groups."""
        return True

    @abstractmethod
    def choose(self, candidates: Candidates) -> Chosen:
        """Returns the rows to export. The others must be noted as left out, or the run fails."""


def export_named(name: str) -> ExportFormat:
    return registry.resolve(registry.EXPORTS[name])()
