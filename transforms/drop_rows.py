"""Drops rows under a reason of the user's own."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import as_written, columns, reasons
from rollsift.data.deferred import TEXT
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.errors import UserError
from rollsift.readers.external_batches import kind_of
from rollsift.settings.flags import check
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage

Condition: TypeAlias = Callable[[dict[str, Any]], object] | pc.Expression
_ROW, _ROWS_AT_ONCE = columns.WORKING + "row", 1024


class DropRows(Stage):
    """Drops prompts or rollouts under a reason of your own, anywhere between the stages.

    They are counted and listed as any other rejected rows are. Dropped before
    `ComputeAdvantages`, a rollout takes no part in its group's statistics.

    Args:
        where: true of the rows to drop. A function of a row's dict, or an Arrow expression, which
            is much faster. A row for which it gives None or null stays.
        reason: a name in lower case, such as "too_short", that is none of rollsift's own.
        temp_dir: where the rows of a plain PCollection are put into their groups.

    Example:
        rows | DropRows(lambda row: "As an AI" in row["response"], reason="refusal")
        rows | DropRows(pc.field("step") < 100, reason="warm_up")
    """

    def __init__(self, where: Condition, reason: str, *, temp_dir: TempDir = None) -> None:
        check(
            callable(where) or isinstance(where, pc.Expression),
            f"DropRows takes a function of a row or an Arrow expression, and not {where!r:.80}",
        )
        check(
            isinstance(reason, str) and re.fullmatch(r"[a-z][a-z0-9_]*", reason),
            f"a reason is a name in lower case, such as 'too_short', and not {reason!r}",
        )
        check(not reasons.is_ours(reason), f"{reason} is one of rollsift's reasons. Choose another")
        super().__init__(f"DropRows({reason})")
        self._where, self._reason, self._temp_dir = where, reason, temp_dir

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return TEXT

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        drop = partial(_drop, where=self._where, reason=self._reason, kind=rows.lineage.kind)
        dropped = map_batches(rows, "Drop", drop, ("kept", "rejected", "groups"))
        known = {"schema": rows.schema, "has_more_columns": rows.lineage.has_more_columns}
        return with_lineage(dropped, met_users_code=True, **known)


def _drop(batch: pa.RecordBatch, where: Condition, reason: str, kind: Kind | None) -> Outcome:
    shown, mask = batch.select(columns.visible(batch.schema)), np.zeros(batch.num_rows, bool)
    if isinstance(where, pc.Expression):
        numbered = pa.table(shown).append_column(_ROW, pa.array(np.arange(len(mask))))
        try:
            mask[numbered.filter(where)[_ROW].to_numpy()] = True
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise UserError(
                f"DropRows cannot work out {where}: {str(error).partition(' in ')[0]}. The columns "
                f"are: {', '.join(f'{field.name} ({field.type})' for field in shown.schema)}"
            ) from None
    else:
        for start in range(0, len(mask), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            mask[some] = [bool(where(row)) for row in as_written.to_rows(batch[some])]
    sieve = Sieve(batch, kind or kind_of(batch))
    sieve.reject(mask, reason)
    return sieve.outcome(Groups(batch) if columns.is_grouped(batch.schema) else None)
