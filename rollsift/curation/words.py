"""The words of many texts at once, as hashes, without their case or punctuation."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import typesetting
from rollsift.data import arrow_types, columns, keys, messages
from rollsift.data.conversion import as_text
from rollsift.settings.flags import check

_AT_ONCE = 1 << 19  # bytes, whose arrays stay in the processor's cache
_OPERATORS = b"+-<>=^*/."  # the point only between digits
_BITS = np.array([1 << _OPERATORS.find(b) if b in _OPERATORS else 0 for b in range(256)], np.uint16)
_IS_OPERATOR = bytes(b in _OPERATORS for b in range(256))
_MINUS, _NEGATIVE = _BITS[ord("-")], np.uint16(1 << len(_OPERATORS))
_BEFORE_A_NUMBER, _BETWEEN_NUMBERS = (_BITS[list(b)].sum(dtype=np.uint16) for b in (b"+<>", b"*/."))
_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SPELT = (
    "zero two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety "
    "hundred thousand million twice 零二两三四五六七八九十百千万"  # "one" is mostly no number
)


_LOWER = bytes(b | 32 if 65 <= b <= 90 else b for b in range(256))
_IN_A_WORD = bytes(b > 127 or chr(b).isalnum() for b in range(256))


def said_in(values: pa.Array, flag: str, by: str = "") -> pa.Array:
    """Returns text as it is, and of chats the words of all turns, or of those `by` one role."""
    check(
        not arrow_types.is_token_ids(values.type),
        f"{flag} reads words, and these are token ids. Name a column of text with --prompt_field "
        "or --response_field",
    )
    if not arrow_types.is_list(values.type):
        return as_text(values).cast(pa.large_string()).fill_null("")
    chats = ([m for m in chat if isinstance(m, dict)] for chat in messages.chats_of(values))
    turns = ([m for m in chat if not by or m.get("role", by) == by] or chat for chat in chats)
    return pa.array(map(messages.all_words, turns), pa.large_string())


def prompts_in(batch: pa.RecordBatch, flag: str, by: str = "") -> pa.Array:
    return said_in(columns.optional(batch, columns.PROMPT), flag, by)


def in_pieces(texts: pa.Array) -> Iterator[pa.Array]:
    ends = np.cumsum(pc.binary_length(texts).to_numpy() + 16) // _AT_ONCE
    starts = np.flatnonzero(np.diff(ends, prepend=-1)).tolist()
    return (texts[start:end] for start, end in zip(starts, [*starts[1:], len(texts)], strict=False))


class Words:
    """The words of one of `in_pieces`. A text's are in `hashes`, from `starts` to `ends`."""

    def __init__(self, texts: pa.Array) -> None:
        content, self._text_starts = typesetting.plain(texts)
        self._content = content = content.translate(_LOWER)
        self._bytes = np.frombuffer(content, np.uint8)
        self._in_a_word = np.frombuffer(content.translate(_IN_A_WORD), bool)
        self._starts, stops = _runs(self._in_a_word)
        self.hashes = self._hashed(self._starts, stops)
        self.starts = self._starts.searchsorted(self._text_starts)
        self.ends = np.append(self.starts[1:], len(self.hashes))

    @cached_property
    def are_numbers(self) -> np.ndarray:
        return _are_digits(self._bytes[self._starts])

    @cached_property
    def operators(self) -> np.ndarray:
        """For each word but a text's first, a bit for each kind of operator before it."""
        at = np.flatnonzero(np.frombuffer(self._content.translate(_IS_OPERATOR), bool))
        before, signs, after = (self._bytes[at + step] for step in (-1, 0, 1))
        bits = _BITS[signs] * ((signs != ord(".")) | (_are_digits(before) & _are_digits(after)))
        bits[(bits == _MINUS) & _are_digits(after) & ~self._in_a_word[at - 1]] |= _NEGATIVE
        found = np.zeros(len(self.hashes) + 1, np.uint16)
        np.bitwise_or.at(found, self._starts.searchsorted(at), bits)
        found[self.starts] = 0
        return found[:-1]

    def numbers(self) -> np.ndarray:
        """Returns for each text a hash of its numbers in order, with signs and operators."""
        starts, stops = _runs(_are_digits(self._bytes))
        signed = (self._bytes[starts - 1] == ord("-")) & ~self._in_a_word[starts - 2]
        word = self._starts.searchsorted(starts, "right") - 1
        telling = _BEFORE_A_NUMBER | _BETWEEN_NUMBERS * self.are_numbers[word - 1]
        digits = self._hashed(starts - signed, stops) + (self.operators[word] & telling)
        spelt = np.flatnonzero(_MAY_BE_SPELT[self.hashes.astype(np.uint16)])
        spelt = spelt[np.isin(self.hashes[spelt], _SPELT_HASHES)]
        places = np.append(starts, self._starts[spelt])
        order = places.argsort(kind="stable")
        found = np.append(digits, self.hashes[spelt])[order]
        first = places[order].searchsorted(self._text_starts)
        counts = np.diff(first, append=len(found))
        nth = (np.arange(len(found)) - np.repeat(first, counts)).astype(np.uint64)
        sums = np.append(np.uint64(0), keys.mix(found + nth).cumsum())
        return sums[first + counts] - sums[first]

    def _hashed(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Hashes each run of bytes, eight at a time."""
        eights: np.ndarray = np.ndarray(len(self._bytes) - 7, "<u8", self._bytes, strides=(1,))
        left = stops - starts
        hashes = keys.mix(eights[starts] & _MASKS[np.minimum(left, 8)])
        longer, done = np.flatnonzero(left > 8), 8
        while len(longer) and done < 256:
            more = eights[starts[longer] + done] & _MASKS[np.minimum(left[longer] - done, 8)]
            hashes[longer] = keys.mix(hashes[longer] + more)
            done += 8
            longer = longer[left[longer] > done]
        for at in longer.tolist():
            (hashes[at],) = keys.hashes_of(pa.array([self._content[starts[at] : stops[at]]]))
        return hashes


def sequences_of(hashes: np.ndarray, length: int) -> np.ndarray:
    """Returns, for each word, a hash of so many from it on.

    The last few reach into the next text.
    """
    padded, total = np.append(hashes, np.zeros(length, np.uint64)), np.zeros_like(hashes)
    for shift in range(length):
        total *= _ODD
        total += padded[shift : shift + len(hashes)]
    return total


def _are_digits(content: np.ndarray) -> np.ndarray:
    return content - np.uint8(ord("0")) < 10


def _runs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where a mask that is false at both ends turns true, and false again."""
    edges = np.flatnonzero(mask[1:] != mask[:-1]) + 1
    return edges[::2], edges[1::2]


_SPELT_HASHES = Words(pa.array([_SPELT], pa.large_string())).hashes
_MAY_BE_SPELT = np.isin(np.arange(1 << 16), _SPELT_HASHES.astype(np.uint16))
