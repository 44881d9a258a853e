"""What the public transforms have in common: they check what they are given, and take it in."""

from collections.abc import Collection
from functools import partial
from typing import Any, TypeVar

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.groups.grouping import group_hashes
from rollsift.readers.external_batches import Intake, take_back, with_groups_adjacent
from rollsift.report.surveys import survey_scored
from rollsift.settings.flags import check
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.rows import Records, Rows, advance, noting
from rollsift.transforms.engine.shuffle import TempDir, temp_folder
from rollsift.transforms.engine.step import MEASURES, READS, each, run_step
from rollsift.transforms.engine.workarounds import UnhintedTransform, apply_whole

S = TypeVar("S")
GROUPED = (columns.GROUP_ID,)
SCORED = (*GROUPED, columns.REWARD)
ESTIMATED = (*SCORED, columns.ADVANTAGE)


class Stage(UnhintedTransform):
    """One of rollsift's transforms."""

    def reads_text(self, schema: pa.Schema) -> bool:
        """Whether it looks at the prompts or the responses of such rollouts."""
        return False

    def __ror__(self, value: Any, label: str | None = None) -> Any:
        if isinstance(value, beam.Pipeline):
            return apply_whole(self, value, value, label)
        first = value[0] if isinstance(value, tuple | list) and value else value
        first = first.kept if isinstance(first, Rows) else first
        check(
            isinstance(first, beam.pvalue.PValue),
            f"{self._name} takes Rows or a PCollection, and not {type(value).__name__}. "
            "pipeline | beam.Create(...) makes one, and rollsift.run needs no pipeline",
        )
        sides = value if isinstance(value, tuple | list) and not isinstance(value, Rows) else ()
        check(
            all(isinstance(side, Rows | beam.PCollection) for side in sides),
            f"each side that {self._name} is given must be Rows or a PCollection",
        )
        return apply_whole(self, tuple(sides) or value, first.pipeline, label)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _checked(self, given: Any, kind: type[S], default: bool = True) -> S:
        """An argument that must be of this class. With `default`, None gives a new object."""
        if given is None and default:
            return kind()
        check(
            isinstance(given, kind),
            f"{self._name} takes {kind.__name__}(...), and not {type(given).__name__}",
        )
        return given

    def _take(
        self, value: Any, kind: Kind | None, given: Collection[str] = (), temp_dir: TempDir = None
    ) -> Rows:
        """`given` names the columns that a plain PCollection has in place of earlier stages'."""
        if isinstance(value, beam.pvalue.PBegin):
            raise UserError(
                f"{self._name} cannot start a pipeline. ReadRollouts or beam.Create can"
            )
        if not isinstance(value, Rows):
            check(
                isinstance(value, beam.PCollection), f"{self._name} takes one input, and no tuple"
            )
            return _take_in(value, kind, given, temp_dir)
        lineage, label = value.lineage, f"Take back {kind or 'row'}s"
        check(
            None in (kind, lineage.kind) or kind == lineage.kind,
            f"{self._name} wants {kind}s here, and was given {lineage.kind}s",
        )
        check(
            not (lineage.text_left_in and self.reads_text(lineage.text_left_in.schema)),
            f"{self._name} reads the prompts or responses, which defer_text=True left behind",
        )
        if not lineage.is_unchecked:
            return value
        step = each(partial(take_back, before=lineage.schema))
        kept = run_step(value.kept, label, step, ["kept"]).kept
        return Rows(kept, value.accounts, lineage.after(is_unchecked=False))


def _take_in(
    elements: beam.PCollection, kind: Kind | None, given: Collection[str], temp_dir: TempDir
) -> Rows:
    check(
        elements.is_bounded and elements.windowing.is_default(),
        "rollsift's transforms take a bounded PCollection in the global window",
    )
    # On a cluster, the rows of a group can meet only in a folder that all the workers reach.
    can_meet = bool(temp_dir) or not Workers.of(elements.pipeline).are_remote
    intake = partial(Intake, kind, given, whole_groups=bool(given) and not can_meet)
    start = Rows(elements, Records(), Lineage(is_unchecked=False, kind=kind))
    rows = advance(start, run_step(elements, f"Take in {kind or 'row'}s", intake, READS), None)
    if not given or not can_meet:
        return rows

    def regroup(batch: pa.RecordBatch, _: None) -> Outcome:
        outcome = Outcome(with_groups_adjacent(batch))
        if all(columns.is_ours(batch.schema, name) for name in ESTIMATED):
            outcome.statistics = survey_scored(outcome.kept)
        return outcome

    folder = temp_folder(temp_dir)
    rows = barrier(rows, "Regroup", folder, (), lambda _: None, regroup, MEASURES, _group_or_row)
    return noting(rows, surveyed=rows.accounts.statistics[-1])


def _group_or_row(batch: pa.RecordBatch) -> np.ndarray:
    if columns.is_ours(batch.schema, columns.GROUP_ID):
        check(not batch[columns.GROUP_ID].null_count, "a row of the PCollection has no group_id")
        return group_hashes(batch)
    return batch[columns.POSITION].to_numpy()
