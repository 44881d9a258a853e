"""Numbers out of columns, including those stored as text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data.arrow_types import is_json, is_number, is_text, make_lists
from rollsift.data.columns import UNTYPED, marked, to_numpy
from rollsift.data.conversion import as_text

_ROWS_TO_TELL = 200
_SPECIAL = r"(?i:[+-]?(nan|inf|infinity))"
_ANY_NUMBER = rf"^([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|{_SPECIAL})$"

# Text gets a type only if nothing is lost by it: not 007, not +1, not twenty digits.
_TYPES = [
    (pa.int64(), r"0|-?[1-9]\d{0,17}"),
    (pa.float64(), rf"-?(0|[1-9]\d{{0,14}})(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+)?|{_SPECIAL}"),
    (pa.bool_(), r"(?i:true|false)"),
]


def as_floats(array: pa.Array) -> np.ndarray:
    """Returns float64 values: NaN where there is none, and infinite where it is not a number."""
    if pa.types.is_decimal(array.type):  # whose own cast misses the nearest float
        array = array.cast(pa.string())
    if is_number(array.type) or pa.types.is_null(array.type):
        return to_numpy(array.cast(pa.float64(), safe=False))
    array = as_text(array) if is_json(array.type) else array
    if not is_text(array.type):
        return np.where(to_numpy(array.is_null()), np.nan, np.inf)
    try:
        return to_numpy(array.cast(pa.float64()))
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim_whitespace(array)).cast(pa.string())
    for word, value in (("", "nan"), ("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), value, text)
    text = pc.if_else(pc.match_substring_regex(text, _ANY_NUMBER), text, "inf")
    return to_numpy(text.cast(pa.float64()))


def types_in_text(sample: pa.RecordBatch) -> dict[str, str]:
    """Returns the columns of CSV text in which most values are a "number", or a "boolean"."""
    found = {}
    for field in sample.schema:
        if marked(field, UNTYPED) and is_text(field.type):
            values = sample[field.name][:_ROWS_TO_TELL]
            numbers = as_floats(values)
            if np.isfinite(numbers).sum() > np.isinf(numbers).sum():
                words = pc.match_substring_regex(values, r"(?i)^\s*(true|false)\s*$").true_count
                found[field.name] = (
                    "boolean" if 2 * words > np.isfinite(numbers).sum() else "number"
                )
    return found


def types_ruled_out(text: pa.Array) -> set[pa.DataType]:
    """Returns the types that some value of a CSV column does not have."""
    # The first value spares a column of prose any further look.
    first = text[0].as_py() or "" if len(text) else ""
    left = [(kind, rule) for kind, rule in _TYPES if re.fullmatch(f"({rule})?", first)]
    if left:
        # One match over the whole column is several times as fast as one for each value.
        values = make_lists(
            text.drop_null().cast(pa.binary()), np.array([len(text) - text.null_count])
        )
        joined = pc.binary_join(values, b"\xff")  # a byte that no UTF-8 text holds
        left = [
            (kind, rule)
            for kind, rule in left
            if pc.match_substring_regex(joined, rf"^({rule})?(\xff({rule})?)*$")[0].as_py()
        ]
    return {kind for kind, rule in _TYPES if (kind, rule) not in left}


def narrowest_type(ruled_out: set[pa.DataType]) -> pa.DataType:
    """Returns the narrowest type that is not ruled out.

    A column in which nothing rules any type out is empty, and stays text.
    """
    left = [kind for kind, _ in _TYPES if kind not in ruled_out]
    return left[0] if left and ruled_out else pa.string()


def parse_as(text: pa.Array, kind: pa.DataType) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text).cast(kind)
