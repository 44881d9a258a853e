"""Cuts well-formed CSV into cells with array operations.

Arrow's reader is not used. It runs two rows together at an unclosed quote and says nothing, so
the quotes have to be found and checked first anyway. Once they are known, the captions between
them are copied whole, or not at all, which is several times as fast as parsing them byte by byte.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_QUOTE, _LF, _CR = b'"\n\r'
_CACHED = 1 << 18  # bytes; a mask of the whole block would not fit the processor's cache
EVERY_ROW = slice(None)


class Outline(NamedTuple):
    """CSV without the text inside its quotes: all of its structure, in little memory."""

    codes: np.ndarray
    whole: np.ndarray
    seams: np.ndarray  # where text was left out
    left_out: np.ndarray  # how much, in all, before each seam and after the last

    @classmethod
    def of(cls, whole: np.ndarray) -> "Outline":
        quotes = _lone_quotes(whole)
        if len(quotes) % 2:  # the last stays open
            quotes = np.append(quotes, len(whole))
        starts = np.append(0, quotes[1::2])
        _, ends, copy = _gather(whole, starts, np.append(quotes[0::2] + 1, len(whole))).buffers()
        offsets = np.frombuffer(ends, np.int32, len(starts) + 1).astype(np.int64)
        codes = np.frombuffer(copy, np.uint8, offsets[-1])
        return cls(codes, whole, offsets[1:-1], starts - offsets[:-1])

    def in_whole(self, places: np.ndarray) -> np.ndarray:
        return places + self.left_out[self.seams.searchsorted(places, "right")]


class Cells(NamedTuple):
    """Where the cells of whole records lie in their outline, by row and column, with quotes."""

    outline: Outline
    starts: np.ndarray
    ends: np.ndarray
    length: int  # of the records, in the whole text

    def text(self, column: int, rows: np.ndarray | slice = EVERY_ROW) -> pa.Array:
        """Returns the text of a column's cells. The rows must ascend."""
        outline, starts, ends = self.outline, self.starts[rows, column], self.ends[rows, column]
        quoted = outline.codes[starts] == _QUOTE
        if not quoted.any():
            return _gather(outline.codes, starts, ends)
        starts, ends = outline.in_whole(starts) + quoted, outline.in_whole(ends) - quoted
        return _unescape(outline.whole, starts, ends)

    def first_bytes(self, column: int, rows: np.ndarray) -> np.ndarray:
        """Returns the byte that opens each cell's text, or that follows it if the text is empty."""
        outline, starts = self.outline, self.starts[rows, column]
        return outline.whole[outline.in_whole(starts) + (outline.codes[starts] == _QUOTE)]


def cut_cells(data: bytes, delimiter: int, width: int) -> Cells | None:
    """Returns the cells of the whole records in `data`, or None unless they are well-formed.

    The data ends with a line feed. None if a quote is out of place, a record has another width, or
    the text is not UTF-8.
    """
    outline = Outline.of(np.frombuffer(data, np.uint8))
    codes = outline.codes
    is_quote, is_end = codes == _QUOTE, (codes == delimiter) | (codes == _LF) | (codes == _CR)
    is_mark = is_quote | is_end
    if (is_quote[1:] > is_mark[:-1]).any() or (is_quote[:-1] > is_mark[1:]).any():
        return None
    ends = np.flatnonzero(is_end)
    marks = codes.take(ends)
    # What follows the last line feed is a record that goes on in the next block.
    count = marks.tobytes().rfind(_LF) + 1
    ends, ends_line = ends[:count], marks[:count] != delimiter
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    length = int(outline.in_whole(ends[-1:])[0]) + 1 if count else 0
    # An empty line is no record, and neither is the gap in a CR LF.
    empty = ends_line & np.append(True, ends_line)[:-1]
    if empty.any() and (empty := empty & (starts == ends)).any():
        starts, ends, ends_line = starts[~empty], ends[~empty], ends_line[~empty]
    if np.count_nonzero(ends_line) * width != len(ends) or not ends_line[width - 1 :: width].all():
        return None
    try:
        _stretches(outline.whole, np.array([0, length], np.int32)).validate(full=True)
    except pa.ArrowInvalid:
        return None
    return Cells(outline, starts.reshape(-1, width), ends.reshape(-1, width), length)


def _lone_quotes(codes: np.ndarray) -> np.ndarray:
    """Returns where the quotes are, but for most of those that stand in pairs.

    A pair leaves the text after it as quoted as that before it, and prose can be full of them.
    They are struck from a mask with a bit for each byte, 64 bits at a time.
    """
    mask = _quote_mask(codes)
    pairs = mask & (mask >> 1)
    pairs &= ~(pairs << 1)  # in a run of three or more, they would overlap
    return _set_bits(mask ^ pairs * 3)


def _quote_mask(codes: np.ndarray) -> np.ndarray:
    mask = np.zeros(-(-len(codes) // 64), "<u8")
    octets = mask.view(np.uint8)
    for at in range(0, len(codes), _CACHED):
        packed = np.packbits(codes[at : at + _CACHED] == _QUOTE, bitorder="little")
        octets[at // 8 : at // 8 + len(packed)] = packed
    return mask


def _set_bits(mask: np.ndarray) -> np.ndarray:
    """Returns the places of a sparse mask's set bits, found by word, by byte and then by bit."""
    words = np.flatnonzero(mask != 0)
    octets = mask.take(words).view(np.uint8)
    filled = np.flatnonzero(octets != 0)
    bits = np.flatnonzero(np.unpackbits(octets.take(filled), bitorder="little").view(bool))
    places = filled.take(bits >> 3) << 3 | bits & 7
    return words.take(places >> 6) << 6 | places & 63


def _gather(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Copies ascending stretches of the text together."""
    return _with_gaps(codes, starts, ends).take(np.arange(0, 2 * len(starts), 2))


def _unescape(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Copies stretches as `_gather` does, and makes one quote of each two in the same copy."""
    every_other = pa.py_buffer(b"\x55" * (len(starts) // 4 + 1))  # the gaps are null
    copied = pc.replace_substring(_with_gaps(codes, starts, ends, every_other), '""', '"')
    _, offsets, text = copied.buffers()
    return _stretches(text, np.frombuffer(offsets, np.int32, len(copied) + 1)[::2].copy())


def _with_gaps(
    codes: np.ndarray, starts: np.ndarray, ends: np.ndarray, valid: pa.Buffer | None = None
) -> pa.Array:
    """Views each stretch, and after it the gap up to the next one."""
    cuts = np.full(2 * len(starts) + 1, len(codes), np.int32)
    cuts[0:-1:2], cuts[1::2] = starts, ends
    return _stretches(codes, cuts, valid)


def _stretches(
    codes: np.ndarray | pa.Buffer, cuts: np.ndarray, valid: pa.Buffer | None = None
) -> pa.Array:
    buffers = [valid, pa.py_buffer(cuts), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), len(cuts) - 1, buffers)
