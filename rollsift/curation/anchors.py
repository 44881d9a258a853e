"""Finds quickly which of many questions each of many texts may hold.

Texts are reduced to their letters and digits, which no typesetting changes. A question is looked
for by some stretches of them, its *anchors*, and a tiny one by all of them between two marks.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rollsift.curation.tokens import ASKS, NO_LETTERS
from rollsift.curation.typesetting import PADDING

# A text's windows are looked up only at every fourth letter, so an anchor is four that overlap.
_WINDOW, _STRIDE = 16, 4
_ANCHOR = _WINDOW + _STRIDE - 1
_MOST_ANCHORS = 16  # of a question
_COMMON = 8  # an anchor that more questions have is used only by one that has no better
_FILTER_BITS = 24
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_MASKS = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_IS_LETTER = bytes(b not in NO_LETTERS for b in range(256))
_IS_MARK = bytes(b in b'\n"?!;.:()]>[<' for b in range(256))


class Letters:
    """The letters and digits of what `typesetting.plain` made, in lower case."""

    def __init__(self, content: bytes, starts: np.ndarray) -> None:
        self._content, lower = content, content.lower()
        for word in ASKS:
            lower = lower.replace(word, b"find".ljust(len(word)))
        self.letters = lower.translate(None, NO_LETTERS) + bytes(PADDING)
        self._is_letter = np.frombuffer(lower.translate(_IS_LETTER), np.uint8)
        self.bounds = self._places(starts)  # of the texts, with the end of the last
        self._eights: np.ndarray = np.ndarray(
            len(self.letters) - 7, "<u8", self.letters, strides=(1,)
        )

    def windows(self) -> np.ndarray:
        """Returns the key of every fourth window."""
        eights = self._eights[::_STRIDE].copy()
        return (eights[:-2] * _ODD + eights[2:]) * _OTHER_ODD

    def keys(self, starts: np.ndarray, sizes: np.ndarray | int = _WINDOW) -> np.ndarray:
        """Returns a key for the letters at each of these places."""
        first = self._eights[starts] & _MASKS[np.minimum(sizes, 8)]
        second = self._eights[starts + 8] & _MASKS[np.clip(sizes - 8, 0, 8)]
        return (first * _ODD + second + np.asarray(sizes ^ _WINDOW, np.uint64)) * _OTHER_ODD

    def tiny_spans(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the starts and sizes of what is shorter than an anchor and may be a sentence."""
        given = np.frombuffer(self._content, np.uint8)
        is_mark = np.frombuffer(self._content.translate(_IS_MARK), bool).copy()
        is_mark[:-1] |= (given[1:] - np.uint8(ord("A")) < 26) & (given[:-1] == ord(" "))
        marks = self._places(np.flatnonzero(is_mark))
        marks = np.append(marks[np.diff(marks, prepend=-1) > 0], np.iinfo(np.int64).max)
        first, lag = np.arange(len(marks) - 1), 1
        while len(first := first[marks[first + lag] - marks[first] < _ANCHOR]):
            yield marks[first], marks[first + lag] - marks[first]
            lag += 1

    def _places(self, offsets: np.ndarray) -> np.ndarray:
        """Counts the letters before each offset, the first being 0, and before the end."""
        return np.append(0, np.add.reduceat(self._is_letter, offsets, dtype=np.int32).cumsum())


class Anchors:
    """An index of questions, which numbers them in the order in which they are given."""

    def __init__(self, pieces: Sequence[Letters]) -> None:
        each = [_anchors_of(piece) for piece in pieces]
        keys = np.concatenate([keys for keys, _ in each])
        counts = np.concatenate([counts for _, counts in each])
        owners = np.repeat(np.arange(len(counts)), counts)
        _, inverse, holders = np.unique(keys, return_inverse=True, return_counts=True)
        holders = holders[inverse].reshape(keys.shape).max(1)
        firsts = counts.cumsum() - counts
        used = holders <= _COMMON
        used[np.lexsort((holders, owners))[firsts]] = True
        self._needed = (np.add.reduceat(used, firsts, dtype=np.int64) + 3) // 4
        self._has_tiny = any((np.diff(piece.bounds) < _ANCHOR).any() for piece in pieces)
        keys, owners = keys[used].ravel(), np.repeat(owners[used], _STRIDE)
        order = keys.argsort()
        self._keys, self._owners = keys[order], owners[order]
        self._may_be_key = np.zeros(1 << _FILTER_BITS, bool)
        self._may_be_key[_filter_bits(keys)] = True

    def candidates(self, texts: Letters) -> Iterator[tuple[int, int]]:
        """Yields a text and a question, in their order, if it has a quarter of its anchors."""
        windows = texts.windows()
        probes = [(np.arange(len(windows)) * _STRIDE, windows)]
        if self._has_tiny:
            probes += [(starts, texts.keys(starts, sizes)) for starts, sizes in texts.tiny_spans()]
        votes = []
        for places, keys in probes:
            hits = np.flatnonzero(self._may_be_key[_filter_bits(keys)])
            first, last = (self._keys.searchsorted(keys[hits], side) for side in ("left", "right"))
            counts = last - first
            entries = np.arange(counts.sum()) + np.repeat(last - counts.cumsum(), counts)
            holders = texts.bounds[:-1].searchsorted(places[hits], "right") - 1
            votes.append(np.repeat(holders, counts) * len(self._needed) + self._owners[entries])
        pairs, counts = np.unique(np.concatenate(votes), return_counts=True)
        holders, questions = np.divmod(pairs, len(self._needed))
        enough = counts >= self._needed[questions]
        return zip(holders[enough].tolist(), questions[enough].tolist(), strict=True)


def _anchors_of(questions: Letters) -> tuple[np.ndarray, np.ndarray]:
    """Returns the keys of anchors spread evenly over each question, and how many it has."""
    sizes = np.diff(questions.bounds)
    counts = np.clip(-(-sizes // _ANCHOR), 1, _MOST_ANCHORS)
    owners = np.repeat(np.arange(len(sizes)), counts)
    nth = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    room = np.maximum(sizes - _ANCHOR, 0)[owners]
    starts = questions.bounds[owners] + room * nth // np.maximum(counts - 1, 1)[owners]
    is_tiny = (sizes < _ANCHOR)[owners, None]
    places = starts[:, None] + np.arange(_STRIDE) * ~is_tiny
    return questions.keys(places, np.where(is_tiny, sizes[owners, None], _WINDOW)), counts


def _filter_bits(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(64 - _FILTER_BITS)).view(np.int64)
