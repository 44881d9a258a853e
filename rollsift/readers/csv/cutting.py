"""Cuts well-formed CSV into columns with array operations.

Arrow's reader is not used. It runs two rows together at an unclosed quote and says nothing, so
the quotes have to be found and checked first anyway. Once they are known, the captions between
them are copied whole, which is several times as fast as parsing them byte by byte.
"""

import numpy as np
import pyarrow as pa

_QUOTE, _LF, _CR = b'"\n\r'
_CACHED = 1 << 19  # bytes; a mask of the whole block would not fit the processor's cache


def cut_columns(data: bytes, delimiter: int, width: int) -> tuple[list[pa.Array], int] | None:
    """The columns of the whole records in `data`, which ends with a line feed, and their length.

    None if a quote is out of place, a record has another width, or the text is not UTF-8.
    """
    codes = np.frombuffer(data, np.uint8)
    quotes = np.concatenate(
        [
            np.flatnonzero(codes[at : at + _CACHED] == _QUOTE) + at
            for at in range(0, len(codes), _CACHED)
        ]
    )
    beside = codes[np.concatenate((quotes[0::2] - 1, quotes[1::2] + 1))]
    if not ((beside == delimiter) | (beside == _QUOTE) | (beside == _LF) | (beside == _CR)).all():
        return None
    length, count = len(data), len(quotes)
    while count % 2:  # the last record goes on in the next block
        length = data.rfind(b"\n", 0, int(quotes[count - 1])) + 1
        count = int(quotes.searchsorted(length))
    quotes = quotes[:count]

    bounds = _field_bounds(data, np.concatenate(([0], quotes, [length])), delimiter, width)
    if bounds is None:
        return None
    quoted = codes[bounds[0]] == _QUOTE
    starts, ends = bounds[0] + quoted, bounds[1] - quoted
    doubled = quotes[1::2][codes[quotes[1::2] + 1] == _QUOTE]
    column_of = (starts.searchsorted(doubled, "right") - 1) % width
    try:
        return [
            _text(data, starts[i::width], ends[i::width], doubled[column_of == i])
            for i in range(width)
        ], length
    except pa.ArrowInvalid:
        return None


def _field_bounds(
    data: bytes, cuts: np.ndarray, delimiter: int, width: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each field starts and ends. Every other stretch between the cuts is inside quotes."""
    offsets, outside = _gather(data, cuts[0::2], cuts[1::2])
    codes = np.frombuffer(outside, np.uint8, offsets[-1])
    marks = np.flatnonzero((codes == delimiter) | (codes == _LF) | (codes == _CR))
    ends = marks + np.repeat(cuts[0::2] - offsets[:-1], np.diff(marks.searchsorted(offsets)))
    starts = np.append(0, ends + 1)[:-1]
    ends_line = codes[marks] != delimiter
    # An empty line is no record, and neither is the gap in a CR LF.
    real = ~(ends_line & np.append(True, ends_line)[:-1] & (starts == ends))
    ends_line = ends_line[real]
    if ends_line.sum() * width != len(ends_line) or not ends_line[width - 1 :: width].all():
        return None
    return starts[real], ends[real]


def _text(data: bytes, starts: np.ndarray, ends: np.ndarray, left_out: np.ndarray) -> pa.Array:
    if len(left_out):
        pieces = np.sort(np.append(starts, left_out + 1), kind="stable")
        offsets, values = _gather(data, pieces, np.sort(np.append(ends, left_out), kind="stable"))
        offsets = offsets[np.append(pieces.searchsorted(starts), len(pieces))]
    else:
        offsets, values = _gather(data, starts, ends)
    text = pa.Array.from_buffers(pa.binary(), len(starts), [None, pa.py_buffer(offsets), values])
    return text.cast(pa.string())


def _gather(data: bytes, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, pa.Buffer]:
    """Copies ascending stretches of the data together. Returns their new offsets, and the copy."""
    cuts = np.full(2 * len(starts) + 1, len(data), np.int32)
    cuts[0:-1:2], cuts[1::2] = starts, ends
    buffers = [None, pa.py_buffer(cuts), pa.py_buffer(data)]
    with_gaps = pa.Array.from_buffers(pa.binary(), len(cuts) - 1, buffers)
    _, offsets, values = with_gaps.take(np.arange(0, len(with_gaps), 2)).buffers()
    return np.frombuffer(offsets, np.int32, len(starts) + 1), values
