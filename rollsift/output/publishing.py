"""Gives rows the columns that users see."""

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import (
    arrow_types,
    as_written,
    columns,
    entries,
    keys,
    ledger,
    numeric,
    positions,
    schemas,
)
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import as_text
from rollsift.data.reasons import Kind
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic, Statistics
from rollsift.groups.passing import has_pass_rate

_RULED_OUT = Statistic[set[tuple[str, pa.DataType]]]("types that a CSV column lacks", set)
_RULED_OUT_ELSEWHERE = Statistic[set[tuple[str, pa.DataType]]](
    "the same, in rejects/ and exports", set
)
_INFO, PROMPT_DIGEST = "extra_info", "prompt_digest"


def survey_types(batch: pa.RecordBatch, beyond_data: bool = False) -> Statistics:
    statistics, which = Statistics(), _RULED_OUT_ELSEWHERE if beyond_data else _RULED_OUT
    for field in batch.schema:
        if _is_untyped(field):
            ruled_out = numeric.types_ruled_out(as_text(batch[field.name]))
            statistics.add(which, {(field.name, kind) for kind in ruled_out})
    return statistics


class Publisher:
    """Holds what only the whole run can tell: the rows' numbers, and the types of CSV columns."""

    def __init__(self, accounts: Accounts, statistics: Statistics) -> None:
        self.kind = accounts.kind_written()
        self._numbering = {kind: accounts.numbering(kind) for kind in Kind}
        self._paths = {kind: accounts.paths(kind) for kind in Kind}
        self._has_pass_rates = has_pass_rate(statistics)
        self._ruled_out = statistics[_RULED_OUT]
        self._ruled_out_anywhere = self._ruled_out | statistics[_RULED_OUT_ELSEWHERE]

    def data(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the kept rows in Parquet's types, with the masks of their integers."""
        rows = self.rows(batch)
        whole = {name: rows[name] for name in rows.schema.names if name.startswith(columns.WHOLE)}
        return as_written.with_masks(_for_parquet(rows), whole)

    def rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the kept rows with their ids, and with the masks from which JSON is written."""
        batch, ids = _typed(batch, self._ruled_out), []
        if self.kind == Kind.ROLLOUT:
            batch = self._numbering[self.kind].settle(batch)
            batch = entries.publish(
                columns.put(batch, columns.ROLLOUT_ID, positions.rollout_ids(batch))
            )
            ids = [
                columns.ROLLOUT_ID,
                *([columns.GROUP_ID] if columns.is_grouped(batch.schema) else []),
            ]
        batch = as_written.shown(batch)
        return batch.select(ids + [name for name in batch.schema.names if name not in ids])

    def as_written(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows of an export that is written as text."""
        return as_written.shown(_typed(batch, self._ruled_out_anywhere))

    def rejects(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        present = [Kind(name) for name in pc.unique(batch[ledger.KIND]).to_pylist()]
        if len(present) < 2:
            return self._rejects_of(present[0] if present else self.kind, batch)
        sides = ((kind, batch.filter(pc.equal(batch[ledger.KIND], kind.value))) for kind in Kind)
        return pa.concat_batches([self._rejects_of(*side) for side in sides])

    def _rejects_of(self, kind: Kind, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = self._numbering[kind].settle(batch)
        position, item = batch[columns.POSITION].to_numpy(), batch[columns.ITEM].fill_null(0)
        if not (position[:-1] < position[1:]).all():
            batch = batch.take(order_by(position, item.to_numpy()))
        file, row = positions.file_and_row(batch[columns.POSITION].to_numpy())
        paths = self._paths[kind] or self._paths[Kind.PROMPT]  # from which rollouts were generated
        unknown = file >= len(paths)
        ids = (
            positions.rollout_ids(batch)
            if kind == Kind.ROLLOUT
            else pa.nulls(len(row), pa.string())
        )
        listed = pa.record_batch(
            {
                **{name: batch[name] for name in (ledger.KIND, ledger.REASON, ledger.DETAIL)},
                ledger.SOURCE_FILE: pa.array(paths, pa.string()).take(pa.array(file, mask=unknown)),
                ledger.SOURCE_ROW: pa.array(row, mask=unknown),
                columns.ROLLOUT_ID: ids,
                **{
                    name: batch[name]
                    for name in (columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE)
                },
            }
        )
        own = columns.without(batch, *ledger.LEDGER.names)
        if not own.num_columns:
            return listed
        own = _typed(own, self._ruled_out_anywhere)
        for name in listed.schema.names:
            own = columns.put(own, name, listed[name])
        whole = _for_parquet(entries.publish(own))
        return whole.select(list(dict.fromkeys([*listed.schema.names, *whole.schema.names])))

    def export(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Empties the `pass_rate` in verl's `extra_info`, if the run turned out to have none."""
        if self._has_pass_rates or self.kind != Kind.ROLLOUT or _INFO not in batch.schema.names:
            return batch
        info = batch[_INFO]
        parts = dict(zip(info.type.names, info.flatten(), strict=True))
        parts[ledger.PASS_RATE] = pa.nulls(len(batch), pa.float64())
        return columns.replace(
            batch, _INFO, pa.StructArray.from_arrays(parts.values(), list(parts))
        )

    def groups(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._has_pass_rates:
            batch = columns.replace(batch, ledger.PASS_RATE, pa.nulls(len(batch), pa.float64()))
        digests = pc.if_else(
            batch[columns.PROMPT].is_valid(), keys.ids_of(batch[columns.PROMPT_DIGEST]), None
        )
        return batch.select(columns.visible(batch.schema)).append_column(PROMPT_DIGEST, digests)


def _typed(batch: pa.RecordBatch, ruled_out: set[tuple[str, pa.DataType]]) -> pa.RecordBatch:
    for index, field in enumerate(batch.schema):
        if _is_untyped(field):
            kind = numeric.narrowest_type({k for name, k in ruled_out if name == field.name})
            if kind != pa.string():
                values = numeric.parse_as(text := as_text(batch.column(index)), kind)
                batch = batch.set_column(index, field.name, values)
                if kind == pa.float64() and pc.any(pc.equal(pc.floor(values), values)).as_py():
                    whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
                    batch = as_written.with_masks(batch, {columns.WHOLE + field.name: whole})
    return batch


def _for_parquet(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = columns.visible(batch.schema)
    return pa.RecordBatch.from_arrays([schemas.as_published(batch[n]) for n in names], names)


def _is_untyped(field: pa.Field) -> bool:
    """Returns whether a column is a CSV's text, and no other file's bytes have joined it."""
    tests = (arrow_types.is_text, arrow_types.is_json)
    return columns.marked(field, columns.UNTYPED) and any(test(field.type) for test in tests)
