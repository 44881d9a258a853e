"""The prompts or groups that --mix and --order_by see, and the table in which they are sorted."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from rollsift.curation import verdicts
from rollsift.data import columns, fields, ledger, sizes
from rollsift.data.segments import Groups
from rollsift.data.slicing import joined
from rollsift.data.sorting import order_by
from rollsift.errors import UserError
from rollsift.storage.key_ranges import KeyRange

GROUP_FIGURES = (
    *(ledger.PASS_RATE, ledger.SIZE, "scored"),
    *(f"reward_{name}" for name in ("mean", "std", "min", "max")),
)
_SOURCE = "data_source"
_SORTED_AT_ONCE = 1 << 16  # rows


def units_of(batch: pa.RecordBatch, names: Collection[str], flag: str) -> pa.RecordBatch:
    """Returns each prompt, or each group's first rollout with those of its figures that are named.

    `data_source` is the row's data source, whichever column that came from.
    """
    units, named = verdicts.firsts(batch)[0], set(map(fields.normalise, names))
    if _SOURCE in named and columns.optional(units, columns.DATA_SOURCE).type != pa.null():
        units = columns.put(units, _SOURCE, units[columns.DATA_SOURCE])
    if not columns.is_grouped(batch.schema):
        return units
    for name in named & {columns.REWARD, columns.ADVANTAGE}:
        raise UserError(
            f"{flag} takes whole groups, and each rollout has its own {name}. "
            f"A group has {', '.join(GROUP_FIGURES)}"
        )
    if wanted := sorted(named.intersection(GROUP_FIGURES)):
        figures = ledger.group_figures(batch, Groups(batch))
        for name in wanted:
            units = columns.put(units, name, figures[name])
    return units


@contextlib.contextmanager
def as_table(
    described: KeyRange, narrow: Callable[[pa.Table], pa.Table] = lambda table: table
) -> Iterator[Any]:
    """Yields a DuckDB connection with these rows as `units`. It spills to the local disk."""
    import duckdb  # which most runs do without

    beside = described.folder.path if described.folder and described.bytes else None
    with tempfile.TemporaryDirectory(prefix="rollsift-", dir=beside) as folder:
        config: Any = {"threads": 1, "memory_limit": f"{sizes.SORT}B", "temp_directory": folder}
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            database.from_arrow(narrow(described.schema.empty_table())).create("units")
            for some in in_tables(described):
                database.from_arrow(narrow(some)).insert_into("units")
            yield database


def in_order(
    described: KeyRange, narrow: Callable[[pa.Table], pa.Table], by: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Yields what `narrow` makes of the rows, sorted by these columns of integers."""
    if described.bytes <= 4 * sizes.BUCKET:  # DuckDB takes longer to start than these to sort
        table = pa.concat_tables(map(narrow, in_tables(described)))
        yield columns.one_batch(table).take(order_by(*(table[name].to_numpy() for name in by)))
        return
    with as_table(described, narrow) as database:
        names = ", ".join(f'"{name}"' for name in by)
        yield from in_batches(database, f"FROM units ORDER BY {names}")


def in_batches(database: Any, query: str) -> Iterator[pa.RecordBatch]:
    yield from database.sql(query).to_arrow_reader(_SORTED_AT_ONCE)


def in_tables(described: KeyRange) -> Iterator[pa.Table]:
    """Yields the rows some MB at a time, since each step over a table has a fixed cost."""
    if not len(described.chunks):
        yield described.schema.empty_table()
    for batch in joined(described.batches(), sizes.BUCKET // 4):
        yield pa.Table.from_batches([batch])
