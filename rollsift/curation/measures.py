"""Fields that are worked out from a row, for bounds and conditions. A column of that name wins."""

import zlib
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import typesetting, words
from rollsift.data import columns, deferred, fields, messages
from rollsift.data.conversion import as_text, to_python
from rollsift.data.fields import Path
from rollsift.data.numeric import as_floats
from rollsift.errors import UserError

_MEASURE = columns.WORKING + "measure"  # begins the path of one, which goes on with its name
_TIME = r"(?:(?:(?P<{0}h>\d+):)?(?P<{0}m>\d+):)?(?P<{0}s>\d+(?:\.\d+)?)"
_START_AND_END = rf"^\W*{_TIME.format('a')}[^\w:.]+{_TIME.format('b')}\W*$"
_UNSPACED = "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in typesetting.UNSPACED)
_SPACE = r"\s\x{B}\x{1C}-\x{1F}\x{85}\pZ"
_WORD = rf"[{_UNSPACED}]|[^{_UNSPACED}{_SPACE}\x{{3001}}-\x{{303F}}\x{{FF01}}-\x{{FF20}}]+"


def _duration(timestamps: pa.Array) -> np.ndarray:
    """Returns the seconds between timestamps such as Koala's ['0:00:03.000', '0:00:09.480']."""
    parts = pc.extract_regex(as_text(timestamps), _START_AND_END)
    total = np.where(columns.to_mask(parts.is_valid()), 0.0, np.nan)
    for name, factor in {"h": 3600, "m": 60, "s": 1}.items():
        start, end = (pc.utf8_lpad(pc.struct_field(parts, at + name), 1, "0") for at in "ab")
        total += factor * (as_floats(end) - as_floats(start))
    return total.round(6)  # or 6.1 - 3.1 would be under 3


def _count_words(texts: pa.Array) -> np.ndarray:
    """Counts what lies between white space, and each character of a script that has none."""
    counts = [np.zeros(0)]
    for piece in words.in_pieces(texts):
        content, starts = typesetting.joined(piece)
        is_ink = np.frombuffer(content, np.uint8) > ord(" ")
        found = np.add.reduceat(is_ink[1:] > is_ink[:-1], starts, dtype=np.int32).astype(float)
        if not content.isascii():
            foreign = np.flatnonzero(~columns.to_mask(pc.string_is_ascii(piece)))
            odd = pc.match_substring_regex(piece.take(foreign), rf"[{_UNSPACED}\x{{85}}]|[^ \PZ]")
            rows = foreign[columns.to_mask(odd)]
            found[rows] = pc.count_substring_regex(piece.take(rows), _WORD).to_numpy()
        counts.append(found)
    return np.concatenate(counts)


def _repetition(texts: pa.Array) -> np.ndarray:
    encoded = map(str.encode, to_python(texts))
    return np.array([len(text) / len(zlib.compress(text)) for text in encoded], float)


class _Measure(NamedTuple):
    """How a field is worked out from a column."""

    source: str  # the column that it is made of
    of: Callable[[pa.Array], np.ndarray]
    by: str | None = None  # whose turns count in a chat, if it reads words; "" for everyone's


_MEASURES = {
    "duration": _Measure("timestamp", _duration),
    "prompt_words": _Measure(columns.PROMPT, _count_words, messages.USER),
    "response_words": _Measure(columns.RESPONSE, _count_words, messages.ASSISTANT),
    "repetition": _Measure(columns.RESPONSE, _repetition, messages.ASSISTANT),
}


def find(schema: pa.Schema, name: str, always: Collection[str] = ()) -> Path | None:
    """Returns the path of a column, or else of a measure.

    The rows will `always` have some columns, under our names.
    """
    if path := fields.find(schema, name):
        return path
    measure = _MEASURES.get(name := fields.normalise(name))
    if measure and (measure.source in always or fields.find(schema, measure.source)):
        return _MEASURE, name
    return None


def text_behind(schema: pa.Schema, *names: str | None) -> frozenset[str]:
    """Returns which of the prompt and the response these columns or measures are read from."""
    paths = (find(schema, name) for name in names if name)
    measured = (_MEASURES[path[1]].source for path in paths if path and is_measure(path))
    return deferred.text_named(schema, *names) | deferred.TEXT.intersection(measured)


def is_of_responses(path: Path) -> bool:
    return is_measure(path) and _MEASURES[path[1]].source == columns.RESPONSE


def is_measure(path: Path) -> bool:
    return path[0] == _MEASURE


def name_of(path: Path) -> str:
    return ".".join(path[is_measure(path) :])


def follow(batch: pa.RecordBatch, path: Path) -> pa.Array:
    if not is_measure(path):
        return fields.follow(batch, path)
    measure = _MEASURES[path[1]]
    if (stored := fields.lookup(batch, measure.source)) is None:
        return pa.nulls(batch.num_rows, pa.float64())
    found = measure.of(stored if measure.by is None else words.said_in(stored, path[1], measure.by))
    return pa.array(found, mask=np.isnan(found) | columns.to_numpy(stored.is_null()))


def no_field(schema: pa.Schema, name: str, flag: str) -> str:
    measure = _MEASURES.get(fields.normalise(name))
    made_of = f". {name} is worked out from a {measure.source}, which they lack" if measure else ""
    return fields.no_column(schema, name, flag) + made_of


def require(batch: pa.RecordBatch, name: str, flag: str) -> pa.Array:
    if path := find(batch.schema, name):
        return follow(batch, path)
    if not batch.num_rows and columns.optional(batch, columns.PROMPT).type == pa.null():
        return pa.nulls(0)  # input without rows, whose columns nobody knows
    raise UserError(f"the rows have {no_field(batch.schema, name, flag)}")
