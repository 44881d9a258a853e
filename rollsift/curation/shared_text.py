"""Finds the text that many prompts share, such as a template, and takes it out of them.

A word is shared if it lies in a *window* of eight words that ten distinct prompts have. Counting
every window of the input would cost more than the comparison that it serves. So prompts meet by
their first window, their last and their least, and a sample of those that meet is counted.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.verdicts import KEY, RANK
from rollsift.curation.words import sequences_of
from rollsift.data import arrow_types, keys
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic

_WINDOW, _MANY = 8, 10
_SAMPLE = 32  # prompts for each key: the shortest, which a template makes the most alike
_WEIGHTY = 1 / 4  # of a prompt's windows
_USUAL, _EDITED = 3 / 4, 2 / 3  # of a sample
_MOST_WINDOWS = 1 << 19  # which every worker is sent
_WORDS = "words"
_ODD = np.uint64(0x9E3779B97F4A7C15)
_TEXT_BITS = np.uint64(24)  # a window's hash leaves room for a text's number
_SLOT = np.uint64(20)  # bits to shift a window's hash by, which leaves twenty


class Texts(NamedTuple):
    """The hashes of some texts' words, end to end, and how many each text has."""

    words: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, lists: pa.Array) -> "Texts":
        return cls(lists.flatten().to_numpy(), arrow_types.lengths_of(lists))

    def ngrams(self, size: int) -> np.ndarray:
        """Returns the hashes of the n-grams that lie within a text."""
        return sequences_of(self.words.astype(np.uint64), size)[self.begins(size)]

    def windows(self) -> np.ndarray:
        """Returns the hashes of the windows, which are made of one byte of each word's hash."""
        short = np.append(self.words.astype(np.uint8), np.zeros(_WINDOW, np.uint8))
        packed: np.ndarray = np.ndarray(len(self.words), "<u8", short, strides=(1,))
        return (packed * _ODD >> _TEXT_BITS)[self.begins(_WINDOW)]

    def begins(self, size: int) -> np.ndarray:
        """Returns, for each word, whether so many words from it on lie within its text."""
        counts = np.maximum(self.lengths - (size - 1), 0)
        runs = np.stack([counts, self.lengths - counts], 1).ravel()
        return np.tile([True, False], len(counts)).repeat(runs)

    def hashes(self) -> np.ndarray:
        """Returns a hash of each text's words, in their order."""
        starts = arrow_types.starts_of(self.lengths)
        places = np.arange(len(self.words)) - np.repeat(starts, self.lengths)
        return self.sums(keys.mix(self.words + (places.astype(np.uint64) << np.uint64(32))))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Adds up, for each text, the values of its words."""
        ends, sums = self.lengths.cumsum(), np.append(np.uint64(0), values.cumsum(dtype=np.uint64))
        return sums[ends] - sums[ends - self.lengths]

    def where(self, mask: np.ndarray) -> "Texts":
        return Texts(self.words[mask], self.sums(mask).astype(np.int64))


@dataclass(frozen=True)
class Windows:
    """The commonest shared windows, sorted by their hashes, with how many prompts had each."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))

    def __add__(self, other: "Windows") -> "Windows":
        hashes, counts = np.append(self.hashes, other.hashes), np.append(self.counts, other.counts)
        order = np.argsort(~counts, kind="stable")
        hashes, first = np.unique(hashes[order], return_index=True)
        counts = counts[order][first]
        kept = np.sort(np.argsort(~counts, kind="stable")[:_MOST_WINDOWS])
        return Windows(hashes[kept], counts[kept])

    def cover(self, texts: Texts) -> np.ndarray:
        """Returns, for each word, whether it is shared."""
        is_shared = np.zeros(len(texts.words), bool)
        if len(self.hashes):
            windows, starts = texts.windows(), np.flatnonzero(texts.begins(_WINDOW))
            taken = np.zeros(1 << 20, bool)  # spares most windows the search
            taken[self.hashes >> _SLOT] = True
            likely = np.flatnonzero(taken[windows >> _SLOT])
            found = self.hashes[self.hashes[:-1].searchsorted(windows[likely])]
            starts = starts[likely[found == windows[likely]]]
            for step in range(_WINDOW):
                is_shared[starts + step] = True
        return is_shared


SHARED = Statistic("the windows of words that many prompts share", Windows)


def candidates(lists: pa.Array) -> pa.RecordBatch:
    """Returns the texts under each key by which they meet, without those beyond its sample."""
    texts = Texts.of(lists)
    rows = np.flatnonzero(texts.lengths >= _WINDOW)
    windows, counts = texts.windows(), texts.lengths[rows] - (_WINDOW - 1)
    firsts = arrow_types.starts_of(counts)
    anchors = (windows[firsts], windows[firsts + counts - 1], np.minimum.reduceat(windows, firsts))
    ranks = counts.astype(np.uint64) << np.uint64(32) | np.add.reduceat(windows, firsts) % (1 << 32)
    key = keys.mix(np.concatenate(anchors))
    rows, ranks = np.tile(rows, len(anchors)), np.tile(ranks, len(anchors))
    chosen = _sample(key, ranks)
    words = lists.cast(pa.list_(pa.uint8()), safe=False).take(rows[chosen])
    return pa.record_batch({KEY: key[chosen], RANK: ranks[chosen], _WORDS: words})


def shared_among(met: pa.RecordBatch) -> Windows:
    """Returns the shared windows, given all the `candidates` that have some keys."""
    key = met[KEY].to_numpy()
    chosen = _sample(key, met[RANK].to_numpy())
    chosen = chosen[_runs(_opens(key[chosen]))[1] >= _MANY]
    key, texts = key[chosen], Texts.of(met[_WORDS].take(chosen))
    counts = texts.lengths - (_WINDOW - 1)
    pairs = texts.windows() << _TEXT_BITS | np.arange(len(key), dtype=np.uint64).repeat(counts)
    pairs.sort()
    pairs = pairs[_opens(pairs)]  # a window counts once for each text
    windows, text = pairs >> _TEXT_BITS, (pairs & (1 << _TEXT_BITS) - 1).astype(np.int64)
    is_first = _opens(windows) | _opens(key[text])
    holders, (bucket, peers) = _runs(is_first)[1], _runs(_opens(key))
    windows, text, is_first, holders = (a[holders > 1] for a in (windows, text, is_first, holders))

    def of_texts(mask: np.ndarray) -> np.ndarray:
        return np.bincount(text[mask], minlength=len(key))

    def of_peers(values: np.ndarray) -> np.ndarray:
        return np.bincount(bucket, values)[bucket]

    # Every text has all of a template. Edited copies of one prompt each lack a different part.
    is_usual = holders >= _USUAL * peers[text]
    is_edited = of_texts(is_usual) < of_peers(of_texts(is_usual & is_first))
    are_copies = of_peers(is_edited) >= _EDITED * peers
    # A stock phrase is too small a part of any two texts to make them alike.
    is_shared = holders >= _MANY
    weighs = of_peers(of_texts(is_shared) >= _WEIGHTY * counts) >= 2
    is_shared &= is_first & (weighs & ~are_copies)[text]
    return Windows() + Windows(windows[is_shared], holders[is_shared].astype(np.uint8))


def _sample(key: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Returns the first distinct texts under each key. A rank is a text's length, then its hash."""
    order = order_by(key, ranks)
    order = order[_opens(key[order]) | _opens(ranks[order])]
    return order[keys.earlier_equals(key[order]) < _SAMPLE]


def _opens(values: np.ndarray) -> np.ndarray:
    """Returns whether each value differs from the one before it."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _runs(opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of each value's run, and that run's length."""
    runs = opens.cumsum() - 1
    return runs, np.bincount(runs)[runs]
