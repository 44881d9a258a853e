"""--exclude: finds the items of benchmarks within prompts."""

import functools
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import instructions, typesetting, verdicts, words
from rollsift.curation.anchors import Anchors, Letters
from rollsift.curation.copies import Question, is_verbatim
from rollsift.curation.pairs import EXAMPLES, MOST_SHOWN, Pair, excerpt, excerpts
from rollsift.curation.tokens import Text, letters_of
from rollsift.data import columns, identity, keys
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistic, Statistics

FLAG = "--exclude"
FILES = Statistic[set[tuple[str, str, int]]]("each benchmark, its column and its items", set)
FOUND = Statistic[Counter[str]]("prompts or groups that hold an item of each", Counter)
_question = functools.lru_cache(1 << 14)(Question)


class Extras(NamedTuple):
    """What a row has beside its words."""

    options: tuple[str, ...] = ()
    media: bytes = b""  # a key
    gold: bytes | None = None


class Item(NamedTuple):
    """A question of a benchmark."""

    file: str
    row: int
    text: str
    extras: Extras = Extras()

    @property
    def source(self) -> str:
        return f"row {self.row:,} of {self.file}"


class Benchmark(NamedTuple):
    """The items of a file, or of a run's output."""

    name: str
    column: str
    items: list[Item]


def extras_of(batch: pa.RecordBatch) -> list[Extras]:
    options = (tuple(filter(None, each or ())) for each in identity.options_of(batch).to_pylist())
    media = keys.composite(batch.num_rows, identity.media_of(batch))
    return list(map(Extras, options, media.to_pylist(), identity.gold_keys(batch).to_pylist()))


class Benchmarks:
    """The items of some benchmarks, made ready to be looked for."""

    def __init__(self, benchmarks: Iterable[Benchmark]) -> None:
        self.files: set[tuple[str, str, int]] = set()
        self.items: list[Item] = []
        self.names: list[str] = []  # of each item's benchmark
        self._stems: list[bytes] = []
        self._options: list[list[bytes]] = []  # those in its text
        self._wordless: dict[str, int] = {}
        for name, column, items in benchmarks:
            self.files.add((name, column, len({(item.file, item.row) for item in items})))
            texts = _each_plain([item.text for item in items])
            for item, stem, options in zip(items, *instructions.questions_in(texts), strict=True):
                if not letters_of(stem):
                    self._wordless.setdefault(item.text.strip(), len(self.items))
                self.items.append(item._replace(text=excerpt(item.text)))
                self.names.append(name)
                self._stems.append(stem)
                self._options.append(options)
        pieces = words.in_pieces(pa.array(self._stems, pa.large_string()))
        self._anchors = Anchors([Letters(*typesetting.joined(piece)) for piece in pieces])

    def found_in(self, batch: pa.RecordBatch) -> np.ndarray:
        """Returns for each row the item that it holds, or -1. Of several, that is the longest."""
        texts, done = words.prompts_in(batch, FLAG), 0
        found = np.full(batch.num_rows, -1)
        for piece in words.in_pieces(texts):
            matches = self._matches(piece)
            rows = done + np.array(list(matches), np.int64)
            extras = extras_of(batch.take(rows))
            for row, (text, items), own in zip(rows, matches.values(), extras, strict=True):
                found[row] = next((at for at in items if self._is_in(at, text, own)), -1)
            done += len(piece)
        if self._wordless:
            wanted = pa.array(list(self._wordless), texts.type)
            at = pc.index_in(pc.utf8_trim_whitespace(texts), wanted).fill_null(-1).to_numpy()
            found = np.where(at < 0, found, np.array(list(self._wordless.values()))[at])
        return found

    def _matches(self, texts: pa.Array) -> dict[int, tuple[bytes, list[int]]]:
        """Returns the texts that may hold an item, in plain spelling, each with those items."""
        content, starts = typesetting.plain(texts)
        bounds = [*starts.tolist(), len(content)]
        pairs = self._anchors.candidates(Letters(content, starts))
        return {
            row: (
                content[bounds[row] : bounds[row + 1] + 1],
                sorted((item for _, item in each), key=lambda item: -len(self._stems[item])),
            )
            for row, each in groupby(pairs, itemgetter(0))
        }

    def _is_in(self, item: int, text: bytes, given: Extras) -> bool:
        stem, own = self._stems[item], self.items[item].extras
        if not _has(text, stem) and not (
            self._options[item] and _has(instructions.stem_and_options(text)[0], stem)
        ):
            return False
        if not (own.media or own.options or self._options[item]) or _question(stem).is_specific:
            return True
        # Another publisher stores the same picture otherwise, and then only the gold tells.
        if own.media and own.media != given.media and not (own.gold and own.gold == given.gold):
            return False
        wanted = _option_keys(own.options, self._options[item])
        offered = _option_keys(given.options, instructions.stem_and_options(text)[1])
        if not (wanted and offered) or 2 * len(wanted & offered) > min(len(wanted), len(offered)):
            return True
        said = _key(text)  # in which the lettered options may be another question's
        return all(option in said for option in wanted)


def _has(text: bytes, stem: bytes) -> bool:
    return is_verbatim(stem, text) or _question(stem).is_in(text)


def _each_plain(texts: Iterable[str]) -> list[bytes]:
    pieces = words.in_pieces(pa.array(texts, pa.large_string()))
    return [text for piece in pieces for text in typesetting.each_plain(piece)]


def _option_keys(listed: tuple[str, ...], in_the_text: list[bytes]) -> set[bytes]:
    listed_here = map(instructions.without_letter, _each_plain(listed) if listed else ())
    return set(map(_key, (*listed_here, *in_the_text))) - {b""}


def _key(text: bytes) -> bytes:
    """Returns the tokens of a text, each between spaces, or the letters of a drawing's source."""
    tokens = Text(text).tokens
    return b" %s " % b" ".join(tokens) if tokens else letters_of(text)


def drop_contaminated(batch: pa.RecordBatch, benchmarks: Benchmarks, kind: Kind) -> Outcome:
    noted = Statistics().add(FILES, benchmarks.files)

    def details(units: pa.RecordBatch) -> pa.Array:
        found = benchmarks.found_in(identity.untemplated(units))
        items = [benchmarks.items[at] if at >= 0 else None for at in found.tolist()]
        rows, places = np.flatnonzero(found >= 0), units[columns.POSITION].to_numpy()
        noted.add(FOUND, Counter(benchmarks.names[at] for at in found[rows].tolist()))
        rows = rows[order_by(places[rows])[:MOST_SHOWN]]
        pairs = [
            Pair(int(places[row]), text, kind, item.source, item.text)
            for row, text in zip(rows, excerpts(units, rows), strict=True)
            if (item := items[row])
        ]
        noted.add(EXAMPLES, {Reason.CONTAMINATED: Earliest(MOST_SHOWN, pairs)})
        return pa.array([item and f"{item.source}: {item.text}" for item in items], pa.string())

    outcome = verdicts.rejecting(batch, kind, Reason.CONTAMINATED, details)
    outcome.statistics.merge(noted)
    return outcome
