"""--max_per: the first rows for each value of a field."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, verdicts
from rollsift.data import columns, keys
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistics


class Quota(NamedTuple):
    """The `Comparer` that keeps so many rows for each value. A row without one has no quota."""

    field: str
    most: int
    best_by: str | None

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        units, _ = verdicts.firsts(batch)
        hashes, has_one = value_hashes(units, self.field, "--max_per")
        return (
            verdicts.described(units, self.best_by)
            .append_column(verdicts.KEY, pa.array(hashes))
            .filter(has_one)
        )

    def decide(self, described: pa.RecordBatch) -> Outcome:
        described, before = verdicts.in_turn(described)
        return Outcome(described.select(verdicts.NONE.names).filter(before >= self.most))

    def apply(
        self, batch: pa.RecordBatch, found: pa.RecordBatch, kind: Kind, _: Accounts, __: Statistics
    ) -> Outcome:
        def details(units: pa.RecordBatch) -> pa.Array:
            is_over = verdicts.verdicts_on(units, found) >= 0
            value = as_text(measures.require(units, self.field, "--max_per")).cast(pa.string())
            shown = pc.utf8_slice_codeunits(value, 0, 200)
            said = pc.binary_join_element_wise(f"{self.field} is ", shown, "")
            return pc.if_else(is_over, said, None)

        return verdicts.rejecting(batch, kind, Reason.OVER_QUOTA, details)


def value_hashes(batch: pa.RecordBatch, field: str, flag: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a hash of each row's value, and whether it has one. CSV has "" for none."""
    key = keys.key_of(measures.require(batch, field, flag))
    return keys.hashes_of(key), columns.to_mask(pc.not_equal(key, b""))
