"""--order_by: gives each prompt or group its place in the output."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sampling, trial, verdicts
from rollsift.curation.conditions import VALUE, SortKey, sort_keys
from rollsift.curation.units import as_table, in_batches, units_of
from rollsift.data import arrow_types, columns, keys
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistics
from rollsift.errors import UserError
from rollsift.groups.score_rows import finite
from rollsift.settings.output import OrderSettings
from rollsift.storage.key_ranges import KeyRange

GROUP_ORDER = columns.WORKING + "group_order"  # a prompt's place is its `DRAW_ORDER`
_PARTS = {"number": pa.float64(), "remainder": pa.float64(), "text": pa.large_binary()}


class Orderer:
    """The `Sorter` whose verdict on each unit is its place."""

    def __init__(self, settings: OrderSettings) -> None:
        self._settings = settings
        self._keys = [key for text in settings.order_by for key in sort_keys(text)]
        self.names = [name for key in self._keys for name in key.names]

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        units = units_of(batch, self.names, "--order_by")
        described = verdicts.described(units, None).append_column(
            "tie", pa.array(self._ties(units))
        )
        for number, key in enumerate(self._keys):
            parts = _comparable(units, key)
            for name, kind in _PARTS.items():
                values = parts.get(name, pa.nulls(len(units))).cast(kind)
                described = described.append_column(f"{name}{number}", values)
        return described

    def decide_all(self, described: KeyRange) -> Iterator[Outcome]:
        with as_table(described) as database:
            # A part that no row has would only lengthen what is sorted.
            order = [
                f"{name}{number} {key.direction}"
                for number, key in enumerate(self._keys)
                for name in _PARTS
                if database.sql(f"SELECT count({name}{number}) FROM units").fetchall()[0][0]
            ]
            order += ["tie", *(f'"{name}"' for name in verdicts.PLACE)]
            query, done = f'SELECT unit, "{columns.ITEM}" FROM units ORDER BY {", ".join(order)}', 0
            for some in in_batches(database, query):
                places = np.arange(done, done := done + len(some), dtype=np.uint64)
                yield Outcome(some.append_column(verdicts.RANK, pa.array(places)))

    def apply(
        self, batch: pa.RecordBatch, found: pa.RecordBatch, _: Kind, __: Accounts, ___: Statistics
    ) -> Outcome:
        units, unit_of = verdicts.firsts(batch)
        places = columns.optional(found, verdicts.RANK).cast(pa.uint64())
        places = places.take(verdicts.verdicts_on(units, found)[unit_of])
        name = GROUP_ORDER if columns.is_grouped(batch.schema) else columns.DRAW_ORDER
        return Outcome(columns.put(batch, name, places))

    def _ties(self, units: pa.RecordBatch) -> np.ndarray:
        if not columns.is_grouped(units.schema):
            return sampling.draw_order(units)
        if self._settings.keep_order:
            return Groups(units).firsts()[0]
        return keys.mix(trial.ranks(units, self._settings.seed))


def _comparable(units: pa.RecordBatch, key: SortKey) -> dict[str, pa.Array]:
    """Returns a key's values as `_PARTS`, since a batch's own type may be narrower than another's.

    The remainder is what a float loses of a long integer.
    """
    values = key.values_of(units)[VALUE]
    kind, parts = values.type, {}
    if arrow_types.is_text(kind) or arrow_types.is_bytes(kind):
        return {"text": values}
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        raise UserError(
            f"{key.label} cannot be used: it gives {arrow_types.describe(kind)}, and not a number, "
            "a time or text"
        )
    if key.is_a_field:  # in JSON that mixes types, the text comes apart from the numbers
        stored = measures.require(units, key.names[0], key.label)
        parts = {"text": as_text(stored)} if arrow_types.is_json(stored.type) else {}
    if arrow_types.is_json(kind):
        parts, values = {"text": as_text(values)}, finite(values)
        kind = values.type
    if pa.types.is_temporal(kind):
        values = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    numbers = values.cast(pa.float64(), safe=False)
    remainder = np.zeros(len(values))
    if not pa.types.is_floating(kind):
        long = np.flatnonzero(columns.to_mask(pc.greater_equal(pc.abs(numbers), 2.0**53)))
        exact = list(map(int, values.take(long).to_pylist()))
        floats = columns.to_numpy(numbers).copy()
        floats[long], remainder[long] = exact, [n - int(float(n)) for n in exact]
        numbers = pa.array(floats)
    numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    return parts | {"number": numbers, "remainder": pa.array(remainder)}
