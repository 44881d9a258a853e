"""Chooses the test set: the prompts or groups that an earlier split held out, and some at random.

Those that share a question, a prompt id or a value of --split_by are linked. Each set of linked
ones has one draw, so it stays on one side. Only 64-bit hashes meet, and only the links are held.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.curation import verdicts
from rollsift.curation.quotas import value_hashes
from rollsift.data import arrow_types, chat, columns, fields, identity, keys
from rollsift.data.conversion import to_python
from rollsift.data.ledger import Outcome
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic, Statistics
from rollsift.settings.curation import SplitSettings

SPLITS = TRAIN, TEST = ("train", "test")
SIZES = Statistic[Counter[str]]("prompts or groups on each side", Counter)
LINKS = Statistic[list[np.ndarray]]("pairs of nodes that must be on one side", list)
# A prompt or a group in the graph of links: a hash of its value or prompt, or else `_HELD_OUT`.
NODE = columns.WORKING + "split_node"
DRAW = "draw"
NO_DRAW = -1.0  # what was held out comes before every draw
_HELD_OUT = np.uint64(0)
_LOWER = bytes(range(256)).lower()
_IGNORED = bytes(range(33)) + b"'\""
_ALSO_IGNORED = re.compile("[\\s\u00ad\u200b-\u200f\u2060\ufeff\u2018\u2019\u201c\u201d]+")


def is_held_out(batch: pa.RecordBatch) -> np.ndarray:
    """Returns, for each row, whether a split has put it in the test set."""
    return columns.to_mask(pc.equal(columns.ours(batch, columns.SPLIT).cast(pa.string()), TEST))


def with_nodes(batch: pa.RecordBatch, settings: SplitSettings) -> Outcome:
    """Gives each prompt or group its node. One test row holds out its whole group."""
    units, unit_of = verdicts.firsts(batch)
    nodes, has_one = np.zeros(len(units), np.uint64), np.zeros(len(units), bool)
    if settings.split_by:
        nodes, has_one = value_hashes(units, settings.split_by, "--split_by")
    if not has_one.all():
        asked = identity.prompt_keys(identity.untemplated(_as_asked(units)))
        nodes = np.where(has_one, nodes, keys.hashes_of(asked))
    nodes[unit_of[is_held_out(batch)]] = _HELD_OUT
    return Outcome(columns.put(batch, NODE, nodes[unit_of]))


def keys_of_nodes(batch: pa.RecordBatch, settings: SplitSettings) -> Outcome:
    """Lists each node with every key that it has."""
    found = list(_keys(batch))
    if settings.split_by:
        values, has_one = value_hashes(batch, settings.split_by, "--split_by")
        found.append((np.flatnonzero(has_one), values[has_one] + np.uint64(1)))
    rows, hashes = map(np.concatenate, zip(*found, strict=True))
    hashes, nodes = _distinct(hashes, batch[NODE].to_numpy()[rows])
    return Outcome(pa.record_batch({verdicts.KEY: hashes, NODE: nodes}))


def held_out_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Lists the keys of the rows that are in a test set, as `keys_of_nodes` does."""
    test = batch.filter(is_held_out(batch))
    test = columns.put(test, NODE, np.full(len(test), _HELD_OUT))
    return keys_of_nodes(test, SplitSettings()).kept


def has_key_among(batch: pa.RecordBatch, known: np.ndarray) -> np.ndarray:
    """Returns, for each row, whether it has one of these keys, which are sorted."""
    found = np.zeros(batch.num_rows, bool)
    for rows, hashes in _keys(batch):
        found[rows[known.searchsorted(hashes) < known.searchsorted(hashes, "right")]] = True
    return found


def _keys(batch: pa.RecordBatch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields some rows and their hashes: for the ids, and for each column of prompts."""
    ids = keys.key_of(identity.prompt_ids(batch))
    yield np.flatnonzero(columns.to_mask(ids.is_valid())), keys.mix(keys.hashes_of(ids.drop_null()))
    media, options = identity.media_of(_as_asked(batch)), identity.options_of(batch)
    bare = identity.untemplated(batch)
    before = None if bare is batch else bare[columns.PROMPT]
    for prompts in (identity.prompts_of(batch), identity.joined_prompts(batch), before):
        if prompts is None:
            continue
        # A group repeats its prompt, which is read once.
        said = keys.extend(keys.key_of(prompts), [("options", options)])
        is_new = np.ones(len(said), bool)
        is_new[1:] = ~columns.to_mask(pc.equal(said[1:], said[:-1]))
        distinct = pa.record_batch([prompts, options], [columns.PROMPT, "options"])
        distinct = distinct if is_new.all() else distinct.filter(is_new)
        whole = chat.all_with_options(*distinct.columns)
        asked = identity.questions(pa.record_batch({columns.PROMPT: whole}))
        hashes = _hashes_in_any_spelling(asked)[is_new.cumsum() - 1]
        if media:  # a row that has none keeps its hash
            shown = keys.composite(len(batch), media)
            hashes += keys.hashes_of(shown) * columns.to_mask(pc.not_equal(shown, b""))
        rows = np.flatnonzero(columns.to_mask(prompts.is_valid()))
        yield rows, hashes[rows]


def _as_asked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Blanks a lone `image` without a gold. It may be a sample, whose prompt is exported alone."""
    no_gold = columns.to_mask(columns.optional(batch, columns.GROUND_TRUTH).is_null())
    for name in batch.schema.names:
        if fields.normalise(name).removeprefix("input_") == "image":
            shown = batch[name].take(pa.array(np.arange(len(batch)), mask=no_gold))
            batch = columns.replace(batch, name, shown)
    return batch


def _hashes_in_any_spelling(questions: pa.Array) -> np.ndarray:
    """Returns hashes that ignore case, white space, quotation marks and the final punctuation."""
    if not arrow_types.is_text(questions.type):
        return keys.hashes_of(keys.key_of(questions))
    texts = questions.cast(pa.large_string()).fill_null("")
    if (foreign := pc.invert(pc.string_is_ascii(texts))).true_count:
        each = (unicodedata.normalize("NFKC", text) for text in to_python(texts.filter(foreign)))
        plain = pa.array((_ALSO_IGNORED.sub("", text.casefold()) for text in each), texts.type)
        texts = pc.replace_with_mask(texts, foreign, plain)
    stored = columns.to_numpy(texts.view(pa.large_binary()))
    bare = (text.translate(_LOWER, _IGNORED).rstrip(b".?") for text in stored)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, bare), np.uint64, len(stored))


def _distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct pairs, in order."""
    order = order_by(first, second)
    first, second = first[order], second[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
    return first[is_new], second[is_new]


def find_links(listed: pa.RecordBatch) -> Outcome:
    """Links each node to the lowest that shares a key. The batch holds all that have its keys."""
    hashes, nodes = _distinct(verdicts.by_key(listed), listed[NODE].to_numpy())
    lowest = nodes[hashes.searchsorted(hashes)]
    links = np.stack([lowest, nodes])[:, lowest != nodes]
    return Outcome(statistics=Statistics().add(LINKS, [links]))


class Components(NamedTuple):
    """The nodes that have links, in order, and for each the lowest that it is connected to."""

    nodes: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(cls, statistics: Statistics) -> "Components":
        """Hooks the higher root of each link to the lower, until no link has two roots."""
        links = np.concatenate([np.zeros((2, 1), np.uint64), *statistics[LINKS]], axis=1)
        nodes, ends = np.unique(links.ravel(), return_inverse=True)
        parents, ends = np.arange(len(nodes)), ends.reshape(2, -1)
        while (ends := ends[:, ends[0] != ends[1]]).size:
            np.minimum.at(parents, ends.max(0), ends.min(0))
            while ((higher := parents[parents]) != parents).any():
                parents = higher
            ends = parents[ends]
        return cls(nodes, nodes[parents])

    def draws(self, batch: pa.RecordBatch, seed: int) -> np.ndarray:
        """Returns the draw of each row's component."""
        nodes = batch[NODE].to_numpy()
        at = self.nodes.searchsorted(nodes, "right") - 1
        roots = np.where(self.nodes[at] == nodes, self.roots[at], nodes)
        salt = keys.mix(keys.of_seed(seed))  # another than that of --sample
        draws = (keys.mix(roots + salt) >> np.uint64(11)).astype(np.float64)
        return np.where(roots == _HELD_OUT, NO_DRAW, draws)


def last_of_the_test(size: float, count: int) -> Fraction:
    wanted = size if size >= 1 else math.ceil(Fraction(str(size)) * count)  # as scikit-learn rounds
    return Fraction(min(int(wanted), count) - 1)


def split(
    batch: pa.RecordBatch, learned: tuple[Components, float], settings: SplitSettings
) -> Outcome:
    """Marks as test the rows whose draws are at most the last draw."""
    components, last_draw = learned
    is_test = components.draws(batch, settings.seed) <= last_draw
    batch = columns.without(batch, NODE)
    batch = columns.put(batch, columns.SPLIT, pa.array(SPLITS).take(is_test.astype(np.int8)))
    by = pa.repeat(settings.split_by or columns.PROMPT, len(batch))
    if not settings.test_size:
        by = pc.coalesce(columns.ours(batch, columns.SPLIT_BY).cast(pa.string()), by)
    return count_sides(columns.put(batch, columns.SPLIT_BY, by))


def count_sides(batch: pa.RecordBatch) -> Outcome:
    """Passes the rows on, and counts the prompts or groups on each side."""
    outcome, is_test = Outcome(batch), is_held_out(batch)
    is_test = is_test[Groups(batch).starts] if columns.is_grouped(batch.schema) else is_test
    outcome.statistics.add(SIZES, Counter({TRAIN: int((~is_test).sum()), TEST: int(is_test.sum())}))
    return outcome


def split_warnings(statistics: Statistics, size: float | None) -> Iterator[str]:
    if not size or not (sizes := statistics[SIZES]).total():
        return
    wanted = int(last_of_the_test(size, sizes.total())) + 1
    why = (
        "All that share a question, a prompt id or a value of --split_by stay on one side, and "
        "an earlier test set stays whole."
    )
    if not sizes[TRAIN]:
        why = "Lower --test_size." if wanted == sizes[TEST] else why
        yield f"The test set has every row. {why}"
    elif sizes[TEST] > max(2 * wanted, wanted + 10):
        yield f"The test set has {sizes[TEST]:,} where {wanted:,} were asked for. {why}"
