"""What is done to a table's rows once they are cut into columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns
from rollsift.data.fields import normalise
from rollsift.errors import UserError
from rollsift.readers.reader import Block

_AROUND_A_NAME = '\ufeff" \t'
_ROOM_AROUND = 16  # bytes
_GROUP_MARK = "[. \u00a0\u202f]"
_DECIMAL_COMMA = rf"^-?(\d+|[1-9]\d{{0,2}}({_GROUP_MARK}\d{{3}})+),\d+([eE][+-]?\d+)?$"
_NUMBER = r"^[+-]?[\d.,]*\d([eE][+-]?\d+)?$"
_THOUSANDS = r"^-?[1-9]\d{0,2}(%s\d{3})+$"


def without_non_rows(block: Block, header: Sequence[str], file: str) -> Block:
    """Drops rows of empty cells, and the header where it comes again in concatenated files."""
    batch, names = block.batch, [normalise(name) for name in header]
    rows = np.arange(batch.num_rows)
    # A row with a longer cell is neither the header again, nor empty.
    longest = max(len(name.encode()) for name in header) + _ROOM_AROUND
    for values in batch.columns:
        rows = rows[pc.binary_length(values).to_numpy()[rows] <= longest]
    for values in batch.columns:
        if not len(rows):
            return block
        cells = pc.utf8_lower(pc.utf8_trim(values.take(rows), _AROUND_A_NAME))
        cells = pc.replace_substring(pc.replace_substring(cells, " ", "_"), "-", "_")
        rows = rows[columns.to_numpy(pc.is_in(cells, pa.array(["", *names])))]

    dropped, warnings = [], set(block.warnings)
    found = zip(*(values.take(rows).to_pylist() for values in batch.columns), strict=True)
    for row, written in zip(rows.tolist(), found, strict=True):
        cells = [normalise(cell.strip(_AROUND_A_NAME)) for cell in written]
        # In a table of one column, a look-alike is more likely a prompt.
        if cells == names and (len(names) > 1 or written[0].lstrip("\ufeff") == header[0]):
            dropped.append(row)
            warnings.add(f"{file}: its header comes again further down, and was skipped there.")
        elif len(names) > 1 and not "".join(written).strip():
            dropped.append(row)
        elif cells != names and sorted(cells) == sorted(names):
            raise UserError(
                f"{file} has a second header with the columns in another order "
                f"({', '.join(written)}). Give the concatenated files separately"
            )
    if not dropped:
        return block
    gone = block.good_indexes()[dropped]
    malformed = {i - int(gone.searchsorted(i)): fault for i, fault in block.malformed.items()}
    if outside := block.outside:
        outside = outside._replace(indexes=outside.indexes - gone.searchsorted(outside.indexes))
    kept = batch.take(np.delete(np.arange(len(batch)), dropped))
    return Block(kept, malformed, warnings, outside)


def columns_with_decimal_commas(head: pa.RecordBatch, semicolons: bool) -> list[str]:
    """Returns the columns of numbers, if this file writes a half as 0,5.

    Two of three signs must say so: semicolons, a number like 0,5 (1,234 could be a thousand), and
    no number like 0.5.
    """
    numeric, commas, points = [], False, False
    for name, values in zip(head.schema.names, head.columns, strict=True):
        values = values.filter(pc.not_equal(values, ""))
        with_comma, number = _match(values, _DECIMAL_COMMA), _match(values, _NUMBER)
        if 2 * (with_comma | number).sum() >= len(values):
            numeric.append(name)
            commas |= (with_comma & ~_match(values, _THOUSANDS % ",")).any()
            points |= (number & _match(values, r"\.") & ~_match(values, _THOUSANDS % r"\.")).any()
    return numeric if sum((semicolons, commas, not points)) >= 2 else []


def with_decimal_points(block: Block, names: Collection[str]) -> Block:
    batch, warnings = block.batch, set(block.warnings)
    for name in names:
        values = batch[name]
        if _match(values, _THOUSANDS % r"\.").any():
            warnings.add(
                f"The column {name!r} has numbers like 1.234 in a file that looks made for decimal "
                "commas. The point was not taken to mark thousands."
            )
        if (found := _match(values, _DECIMAL_COMMA)).any():
            warnings.add(f"Commas in the column {name!r} were read as decimal points.")
            digits = pc.replace_substring_regex(values, _GROUP_MARK, "")
            values = pc.if_else(found, pc.replace_substring(digits, ",", "."), values)
            batch = columns.replace(batch, name, values)
    return block._replace(batch=batch, warnings=warnings)


def _match(values: pa.Array, pattern: str) -> np.ndarray:
    return columns.to_numpy(pc.match_substring_regex(values, pattern))
