"""--exclude: finds the items of benchmarks within prompts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import verdicts, words
from rollsift.curation.pairs import EXAMPLES, MOST_SHOWN, Pair, excerpt, excerpts
from rollsift.data import columns
from rollsift.data.conversion import to_python
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistics

FLAG = "--exclude"
_ANCHOR = 5  # words. Fewer are found by chance, and count only as a whole sentence, line or quote
_SHARED_BY = 0.05  # of a file's items; their common beginning or end is then an instruction
_LEAST_INSTRUCTION, _LEAST_REST = 6, 8  # words, for one that no punctuation sets off
_LEAST_QUESTION = 3
_FILTER_BITS = 24


class Item(NamedTuple):
    """A question of a benchmark."""

    source: str  # its row and its file
    text: str


class _Phrase(NamedTuple):
    item: int
    words: bytes  # their hashes
    anchor: int  # the place of the sequence by which it is looked for


class Benchmarks:
    """The items of some files, each without the instruction that it shares with others."""

    def __init__(self, files: Iterable[tuple[str, np.ndarray, pa.Array]]) -> None:
        """Each file comes with its name, and the numbers and the texts of its rows."""
        self.items: list[Item] = []
        phrases: list[tuple[np.ndarray, np.ndarray]] = []
        for name, rows, texts in files:
            for row, text in zip(rows.tolist(), to_python(texts), strict=True):
                self.items.append(Item(f"row {row:,} of {name}", excerpt(text)))
            phrases += _questions(texts)
        every = np.concatenate([np.zeros(0, np.uint64), *(found for _, found in phrases)])
        distinct, counts = np.unique(every, return_counts=True)
        self._by_anchor: dict[int, dict[int, list[_Phrase]]] = defaultdict(dict)  # by its length
        for item, (hashes, sequences) in enumerate(phrases):
            if len(hashes):
                at = int(counts[distinct.searchsorted(sequences)].argmin())  # the rarest
                same = self._by_anchor[min(len(hashes), _ANCHOR)].setdefault(int(sequences[at]), [])
                same.append(_Phrase(item, hashes.tobytes(), at))
        self._may_be_anchor = np.zeros(1 << _FILTER_BITS, bool)
        for anchors in self._by_anchor.values():
            self._may_be_anchor[_filter_bits(np.array(list(anchors), np.uint64))] = True

    def close(self) -> None:
        pass

    def found_in(self, texts: pa.Array) -> np.ndarray:
        """For each text, the longest item that it holds, or -1."""
        found = [self._found_in(words.Words(piece)) for piece in words.in_pieces(texts)]
        return np.concatenate([np.zeros(0, np.int64), *found])

    def _found_in(self, said: words.Words) -> np.ndarray:
        best: dict[int, tuple[int, int]] = {}
        for length, anchors in self._by_anchor.items():
            sequences = said.sequences(length)
            places = np.flatnonzero(self._may_be_anchor[_filter_bits(sequences)])
            if length < _ANCHOR and len(places):
                begins = np.append(said.begin_clauses(), np.zeros(length, bool))
                places = places[begins[places] & begins[places + length]]
            for place, sequence in zip(places.tolist(), sequences[places].tolist(), strict=True):
                for item, wanted, anchor in anchors.get(sequence, ()):
                    text, start = int(said.of_text[place]), place - anchor
                    end = start + len(wanted) // 8
                    is_within = said.starts[text] <= start and end <= said.ends[text]
                    if is_within and said.hashes[start:end].tobytes() == wanted:
                        best[text] = min(best.get(text, (0, 0)), (-len(wanted), item))
        found = np.full(len(said.starts), -1)
        found[list(best)] = [item for _, item in best.values()]
        return found


def drop_contaminated(batch: pa.RecordBatch, benchmarks: Benchmarks, kind: Kind) -> Outcome:
    noted = Statistics()

    def details(units: pa.RecordBatch) -> pa.Array:
        found = benchmarks.found_in(words.prompts_in(units, FLAG))
        items = [benchmarks.items[at] if at >= 0 else None for at in found.tolist()]
        rows, places = np.flatnonzero(found >= 0), units[columns.POSITION].to_numpy()
        rows = rows[order_by(places[rows])[:MOST_SHOWN]]
        pairs = [
            Pair(int(places[row]), text, kind, *benchmarks.items[found[row]])
            for row, text in zip(rows, excerpts(units, rows), strict=True)
        ]
        noted.add(EXAMPLES, {Reason.CONTAMINATED: Earliest(MOST_SHOWN, pairs)})
        return pa.array([item and f"{item.source}: {item.text}" for item in items], pa.string())

    outcome = verdicts.rejecting(batch, kind, Reason.CONTAMINATED, details)
    outcome.statistics.merge(noted)
    return outcome


def _filter_bits(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def _questions(texts: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Of each item of one file, the words that are its own, and the sequences that they hold."""
    each = []
    for said in map(words.Words, words.in_pieces(texts)):
        begins = said.begin_clauses()
        spans = zip(said.starts.tolist(), said.ends.tolist(), strict=True)
        each += [(said.hashes[start:end], begins[start : end + 1]) for start, end in spans]
    distinct = list({tuple(hashes.tolist()) for hashes, _ in each})
    least = max(2, _SHARED_BY * len(distinct))
    heads = dict(zip(distinct, _shared_lengths(distinct, least), strict=True))
    tails = dict(zip(distinct, _shared_lengths([d[::-1] for d in distinct], least), strict=True))
    for hashes, begins in each:
        whole = tuple(hashes.tolist())
        start = _instruction(heads[whole], begins, len(whole) - tails[whole])
        end = len(whole) - _instruction(tails[whole], begins[::-1], len(whole) - heads[whole])
        own = hashes[start:end] if end - start >= _LEAST_QUESTION else hashes
        yield own, words.sequences_of(own, min(len(own), _ANCHOR))[: max(1, len(own) - _ANCHOR + 1)]


def _shared_lengths(items: list[tuple[int, ...]], least: float) -> list[int]:
    """For each item, how many first words it has in common with so many."""
    lengths, alike, depth = [0] * len(items), [list(range(len(items)))], 0
    while alike:
        going_on = defaultdict(list)
        for number, members in enumerate(alike):
            for member in members:
                lengths[member] = depth
                if depth < len(items[member]):
                    going_on[number, items[member][depth]].append(member)
        alike, depth = (
            [members for members in going_on.values() if len(members) >= least],
            depth + 1,
        )
    return lengths


def _instruction(shared: int, begins: np.ndarray, until: int) -> int:
    """How many of the shared words to leave out. What is shared at the other end starts `until`."""
    set_off = int(np.flatnonzero(begins[: shared + 1]).max(initial=0))
    runs_on = shared - set_off >= _LEAST_INSTRUCTION and until - shared >= _LEAST_REST
    return shared if runs_on else set_off
