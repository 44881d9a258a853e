"""--near_dedupe: MinHash over three-word sequences, with bands to find the candidates."""

import math
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import shared_text, verdicts, words
from rollsift.curation.pairs import EXAMPLES, MOST_SHOWN, Pair, excerpts
from rollsift.curation.shared_text import SHARED, Texts
from rollsift.curation.verdicts import KEY, OTHER, OTHER_RANK, RANK, SIMILARITY
from rollsift.data import arrow_types, columns, group_facts, identity, keys, messages
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Earliest, Statistic, Statistics

FIRST_PAIRS = Statistic("the first near-duplicates, each with a row that it is like", Earliest)
REPEATED = Statistic[dict[int, Earliest]]("the texts of the rows that they repeat", dict)
_HASHES, _WORDS = 128, 3
_FACTORS = keys.mix(np.arange(1, _HASHES + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
_SIGNATURE, _AS_BYTES = "signature", pa.binary(_HASHES)
# Among the prompts that share a band, each is compared with the first and with so many just before
# it. That keeps the time linear, however many share one.
_NEIGHBOURS = 8
_FACTORS_AT_ONCE = 4
_FLAG = "--near_dedupe"
_TEXT, _APART = "text", "apart"
_SELF_CONTAINED = 13  # words; a shorter task may mean something else in another template


class NearDuplicates:
    """A `SurveyingComparer` that drops a prompt like an earlier one, even if that is not kept."""

    def __init__(self, similarity: float, best_by: str | None) -> None:
        self._similarity, self._best_by = similarity, best_by

    @cached_property
    def _bands(self) -> tuple[int, int]:
        """The bands' number and width: the widest that nearly always meet for a similar pair."""
        for width in range(_HASHES, 0, -1):
            needs = ((self._similarity, 0.1), (min(1.0, self._similarity + 0.1), 0.003))
            count = max(_tries(similarity**width, missed) for similarity, missed in needs)
            if count * width <= _HASHES:
                return count, width
        return _HASHES, 1

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns each unit's words, and a hash of what must be equal in prompts that are alike."""
        units = identity.untemplated(verdicts.firsts(batch)[0])
        text, numbers = _words_and_numbers(words.prompts_in(units, _FLAG, messages.USER))
        parts = [*identity.parts_of(units), ("gold", identity.gold_keys(units))]
        apart = numbers + keys.hashes_of(keys.composite(len(units), parts))
        described = verdicts.described(units, self._best_by)
        if columns.is_grouped(units.schema) and not self._best_by:
            # The earliest step is first, although 10.jsonl is read before 9.jsonl.
            steps = group_facts.steps_of(units, np.arange(len(units))).cast(pa.float64())
            ranks = keys.of_floats(steps.fill_null(-np.inf).to_numpy())
            described = columns.replace(described, RANK, pa.array(ranks))
        return described.append_column(_TEXT, text).append_column(_APART, pa.array(apart))

    def sample(self, described: pa.RecordBatch) -> pa.RecordBatch:
        return shared_text.candidates(described[_TEXT])

    def survey(self, samples: pa.RecordBatch) -> Statistics:
        return Statistics().add(SHARED, shared_text.shared_among(samples))

    def keyed(self, described: pa.RecordBatch, surveyed: Statistics) -> pa.RecordBatch:
        """Returns a row for each band of each unit's own words."""
        texts, (count, width) = Texts.of(described[_TEXT]), self._bands
        apart = described[_APART].to_numpy()
        if (is_shared := surveyed[SHARED].cover(texts)).any():
            setting, texts = texts.where(is_shared).hashes(), texts.where(~is_shared)
            apart = apart + setting * (texts.lengths < _SELF_CONTAINED)
        minima = _minhashes(texts)
        bands = minima[:, : count * width].reshape(-1, count, width).astype(np.uint64)
        salts = keys.mix(np.arange(count * width, dtype=np.uint64) + np.uint64(1))
        key = keys.mix(keys.mix(bands + salts.reshape(count, width)).sum(2) + apart[:, None])
        # A byte of each minimum is enough to compare by.
        short = np.ascontiguousarray(minima * _FACTORS[0] >> np.uint32(24), np.uint8)
        signature = pa.Array.from_buffers(_AS_BYTES, len(key), [None, pa.py_buffer(short.ravel())])
        units = described.select([verdicts.UNIT, RANK, *verdicts.PLACE])
        units = units.append_column(_SIGNATURE, signature).take(np.arange(key.size) // count)
        return units.append_column(KEY, pa.array(key.ravel()))

    def decide(self, described: pa.RecordBatch) -> Outcome:
        key = verdicts.by_key(described)
        _, bucket, sizes = np.unique(key, return_inverse=True, return_counts=True)
        described, before = verdicts.in_turn(described.filter(sizes[bucket] > 1))
        content = described[_SIGNATURE].buffers()[1] or b""
        signatures = np.frombuffer(content, np.uint8, len(before) * _HASHES).reshape(-1, _HASHES)
        other, alike = np.full(len(before), -1), np.zeros(len(before))
        for back in (None, *range(_NEIGHBOURS, 0, -1)):
            rows = np.flatnonzero((other < 0) & (before > (back or 0)))
            earlier = rows - (back or before[rows])
            share = np.count_nonzero(signatures[rows] == signatures[earlier], 1) / _HASHES
            hit = share >= self._similarity
            other[rows[hit]], alike[rows[hit]] = earlier[hit], share[hit]
        rows = np.flatnonzero(other >= 0)
        own, theirs = described.take(rows), described.take(other[rows])
        found = {name: own[name] for name in (verdicts.UNIT, *verdicts.PLACE)}
        found |= {
            OTHER_RANK: theirs[RANK],
            OTHER: theirs[columns.POSITION],
            SIMILARITY: alike[rows],
        }
        outcome = Outcome(batch := pa.record_batch(found))
        # A row may be here once for each band, and its verdict is the first of those.
        names, most = (columns.POSITION, OTHER_RANK, OTHER), MOST_SHOWN * self._bands[0]
        first = batch.select(names).take(_order(batch, *names)[:most]).to_pydict().values()
        outcome.statistics.add(FIRST_PAIRS, Earliest(most, list(zip(*first, strict=True))))
        return outcome

    def apply(
        self,
        batch: pa.RecordBatch,
        found: pa.RecordBatch,
        kind: Kind,
        accounts: Accounts,
        statistics: Statistics,
    ) -> Outcome:
        noted = Statistics()

        def details(units: pa.RecordBatch) -> pa.Array:
            places = units[columns.POSITION].to_numpy()
            wanted = np.array([other for *_, other in statistics[FIRST_PAIRS].items], np.uint64)
            shown = np.flatnonzero(np.isin(places, wanted))
            for place, text in zip(places[shown].tolist(), excerpts(units, shown), strict=True):
                noted.add(REPEATED, {place: Earliest(1, [text])})
            if not found.num_rows:
                return pa.nulls(units.num_rows)
            ordered = found.take(_order(found, OTHER_RANK, OTHER))
            at = verdicts.verdicts_on(units, ordered)
            rows, own = np.flatnonzero(at >= 0), ordered.take(at[at >= 0])
            share = pa.array(np.round(100 * own[SIMILARITY].to_numpy()).astype(int)).cast(
                pa.string()
            )
            where = accounts.locate_all(kind, own[OTHER].to_numpy()).fill_null("an earlier row")
            said = pc.binary_join_element_wise(share, "% like ", where, "")
            first = order_by(places[rows])[:MOST_SHOWN]
            each = (places[rows[first]].tolist(), excerpts(units, rows[first]))
            others = (said.take(first).to_pylist(), own[OTHER].take(first).to_pylist())
            pairs = map(Pair, *each, [kind] * len(first), *others)
            noted.add(EXAMPLES, {Reason.NEAR_DUPLICATE: Earliest(MOST_SHOWN, list(pairs))})
            return said.take(pa.array(np.cumsum(at >= 0) - 1, mask=at < 0))

        outcome = verdicts.rejecting(batch, kind, Reason.NEAR_DUPLICATE, details)
        outcome.statistics.merge(noted)
        return outcome


def _words_and_numbers(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns each text's words as a list of hashes, and a hash of its numbers."""
    lists, numbers = [pa.array([], pa.list_(pa.uint32()))], [np.zeros(0, np.uint64)]
    for piece in words.in_pieces(texts):
        found = words.Words(piece)
        lengths, apart = found.ends - found.starts, found.numbers()
        apart[lengths == 0] = keys.hashes_of(piece.filter(lengths == 0))  # such as emoji
        lists.append(arrow_types.make_lists(pa.array(found.hashes.astype(np.uint32)), lengths))
        numbers.append(apart)
    return pa.concat_arrays(lists), np.concatenate(numbers)


def _minhashes(texts: Texts) -> np.ndarray:
    """Returns each text's least n-gram under each hash function. A shorter text is one n-gram."""
    counts, is_short = np.maximum(texts.lengths - (_WORDS - 1), 1), texts.lengths < _WORDS
    starts = arrow_types.starts_of(counts)
    hashes = texts.ngrams(_WORDS)
    if is_short.any():
        before = starts[is_short] - np.arange(is_short.sum())
        hashes = np.insert(hashes, before, texts.hashes()[is_short])
    hashes = (keys.mix(hashes) >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
    least = np.empty((_HASHES, len(counts)), np.uint32)
    for at in range(0, _HASHES, _FACTORS_AT_ONCE):
        some = slice(at, at + _FACTORS_AT_ONCE)
        np.minimum.reduceat(_FACTORS[some, None] * hashes, starts, 1, out=least[some])
    return least.T


def _tries(chance: float, missed: float) -> int:
    """Returns how many tries it takes for all to fail no more often than `missed`."""
    return 1 if chance >= 1 else math.ceil(math.log(missed) / math.log1p(-max(chance, 1e-9)))


def _order(batch: pa.RecordBatch, *names: str) -> np.ndarray:
    return order_by(*(batch[name].to_numpy() for name in names))
