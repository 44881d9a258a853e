"""--exclude: finds the items of benchmarks within prompts."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import instructions, verdicts, words
from rollsift.curation.pairs import EXAMPLES, MOST_SHOWN, Pair, excerpt, excerpts
from rollsift.data import columns
from rollsift.data.conversion import to_python
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistic, Statistics

FLAG = "--exclude"
FILES = Statistic[set[tuple[str, str, int]]]("each benchmark, its column and its items", set)
FOUND = Statistic[Counter[str]]("prompts or groups that hold an item of each", Counter)
_ANCHOR = 5  # words. Fewer are found by chance, and count only as a whole sentence, line or quote
_FILTER_BITS = 24


class Item(NamedTuple):
    """A question of a benchmark."""

    file: str
    row: int
    text: str

    @property
    def source(self) -> str:
        return f"row {self.row:,} of {self.file}"


class Benchmark(NamedTuple):
    """The questions of one file, and the rows that they are in."""

    file: str
    column: str
    rows: np.ndarray
    texts: pa.Array


class _Phrase(NamedTuple):
    item: int
    words: bytes  # their hashes
    operators: np.ndarray
    anchor: int  # the place of the sequence by which it is looked for


class Benchmarks:
    """The items of some files, each without the instruction that it shares with others."""

    def __init__(self, files: Iterable[Benchmark]) -> None:
        self.items: list[Item] = []
        self.files: set[tuple[str, str, int]] = set()
        questions: list[instructions.Question] = []
        for file, column, rows, texts in files:
            self.files.add((file, column, len(texts)))
            each = zip(rows.tolist(), to_python(texts), strict=True)
            self.items += [Item(file, row, excerpt(text)) for row, text in each]
            questions += instructions.questions_in(texts)
        held = [_sequences(question.hashes) for question in questions]
        every = np.concatenate([np.zeros(0, np.uint64), *held])
        distinct, counts = np.unique(every, return_counts=True)
        self._by_anchor: dict[int, dict[int, list[_Phrase]]] = defaultdict(dict)  # by its length
        for item, ((hashes, operators), sequences) in enumerate(zip(questions, held, strict=True)):
            if len(hashes):
                at = int(counts[distinct.searchsorted(sequences)].argmin())  # the rarest
                same = self._by_anchor[min(len(hashes), _ANCHOR)].setdefault(int(sequences[at]), [])
                same.append(_Phrase(item, hashes.tobytes(), operators[1:], at))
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
                begins, ends = said.clauses
                places = places[begins[places] & ends.take(places + length, mode="clip")]
            for place, sequence in zip(places.tolist(), sequences[places].tolist(), strict=True):
                for item, wanted, operators, anchor in anchors.get(sequence, ()):
                    text, start = int(said.of_text[place]), place - anchor
                    end = start + len(wanted) // 8
                    if (
                        said.starts[text] <= start <= end <= said.ends[text]
                        and said.hashes[start:end].tobytes() == wanted
                        and not words.contradict(said.operators[start + 1 : end], operators)
                    ):
                        best[text] = min(best.get(text, (0, 0)), (-len(wanted), item))
        found = np.full(len(said.starts), -1)
        found[list(best)] = [item for _, item in best.values()]
        return found


def drop_contaminated(batch: pa.RecordBatch, benchmarks: Benchmarks, kind: Kind) -> Outcome:
    noted = Statistics().add(FILES, benchmarks.files)

    def details(units: pa.RecordBatch) -> pa.Array:
        found = benchmarks.found_in(words.prompts_in(units, FLAG))
        items = [benchmarks.items[at] if at >= 0 else None for at in found.tolist()]
        rows, places = np.flatnonzero(found >= 0), units[columns.POSITION].to_numpy()
        rows = rows[order_by(places[rows])[:MOST_SHOWN]]
        pairs = [
            Pair(int(places[row]), text, kind, item.source, item.text)
            for row, text in zip(rows, excerpts(units, rows), strict=True)
            if (item := items[row])
        ]
        noted.add(EXAMPLES, {Reason.CONTAMINATED: Earliest(MOST_SHOWN, pairs)})
        noted.add(FOUND, Counter(item.file for item in items if item))
        return pa.array([item and f"{item.source}: {item.text}" for item in items], pa.string())

    outcome = verdicts.rejecting(batch, kind, Reason.CONTAMINATED, details)
    outcome.statistics.merge(noted)
    return outcome


def _filter_bits(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)


def _sequences(hashes: np.ndarray) -> np.ndarray:
    """Those by which an item may be looked for. A short item is one."""
    length = min(len(hashes), _ANCHOR)
    return words.sequences_of(hashes, length)[: len(hashes) - length + 1]
