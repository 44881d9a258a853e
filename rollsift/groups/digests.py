"""Gives each rollout 128-bit digests of its prompt's identity and of its group's key."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, deferred, fields, identity, keys
from rollsift.groups.grouping import group_keys, parts_beside_prompt
from rollsift.settings.groups import GroupSettings

_LEAST_SLOTS, _MOST_SLOTS = 1 << 11, 1 << 20  # a group that has been forgotten is only keyed again
_ROWS_FOR_AN_ENTRY = 3  # with fewer, to look up costs more than it saves
_PROBES = 8  # slots in a row, in which a group may lie


class Digester:
    """Remembers the digests that it has made, since keying a prompt costs far more than hashing it.

    A run's threads share one. It gives up if a group's rows lie too far apart to be remembered.
    """

    def __init__(self, settings: GroupSettings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._entries = self._looked_up = 0
        self._is_worthwhile = True
        self._clear(_LEAST_SLOTS)

    def _clear(self, slots: int) -> None:
        # Two words each of a hash of the row as it was written, of its prompt and of its group.
        self._slots, self._table = slots, np.zeros((slots + _PROBES, 6), np.uint64)

    def with_digests(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Adds the two digests, in place of any earlier ones, unless the prompt is deferred."""
        if columns.PROMPT in deferred.deferred_in(batch.schema):
            return batch
        recalls = self._is_worthwhile and self._is_plain(batch)
        made = self._recalled(batch) if recalls else self._computed(batch)
        for name, words in (
            (columns.PROMPT_DIGEST, made[:, :2]),
            (columns.GROUP_DIGEST, made[:, 2:]),
        ):
            batch = columns.put(batch, name, keys.from_words(words))
        return batch

    def _is_plain(self, batch: pa.RecordBatch) -> bool:
        """Returns whether the text of a row's prompt is all of its identity."""
        is_text = arrow_types.is_text(columns.optional(batch, columns.PROMPT).type)
        has_parts = fields.find_any(batch.schema, identity.PART_NAMES)
        return is_text and bool(batch.num_rows) and not has_parts and not self._settings.group_by

    def _computed(self, batch: pa.RecordBatch) -> np.ndarray:
        has_prompt = columns.PROMPT in batch.schema.names
        prompts = identity.prompt_keys(batch) if has_prompt else keys.composite(len(batch), [])
        made = prompts, group_keys(batch, self._settings, prompts if has_prompt else None)
        return np.hstack([keys.words_of(keys.digests_of(each)) for each in made])

    def _recalled(self, batch: pa.RecordBatch) -> np.ndarray:
        written = _digests_of_runs(batch[columns.PROMPT])
        for name, values in parts_beside_prompt(batch):
            if values.null_count < len(values):
                written ^= _digests_of_few(name, values)
        with self._lock:
            found, _, unknown = self._look_up(written)
            self._looked_up += len(written)
        if len(unknown):
            codes = keys.codes_of(keys.from_words(written[unknown]))[0]
            firsts = unknown[np.unique(codes, return_index=True)[1]]
            needed = columns.without(batch, columns.RESPONSE).take(firsts)
            new = np.hstack([written[firsts], self._computed(needed)])
            found[unknown] = new[codes]
            with self._lock:
                self._remember(new)
        return found[:, 2:]

    def _remember(self, entries: np.ndarray) -> None:
        self._entries += len(entries)
        if self._entries > _MOST_SLOTS:  # in a full table, each miss would try all the probes
            self._is_worthwhile &= self._looked_up > _ROWS_FOR_AN_ENTRY * self._entries
            self._entries, self._looked_up = len(entries), 0
            self._clear(_LEAST_SLOTS)
        if self._slots < min(_MOST_SLOTS, 2 * self._entries):
            entries = np.vstack([self._table[self._table[:, 0] != 0], entries])
            self._clear(min(_MOST_SLOTS, 4 << self._entries.bit_length()))
        self._table[self._look_up(entries)[1]] = entries

    def _look_up(self, written: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each row's entry, the slot where that belongs, and the rows that have none."""
        slots = (written[:, 0] & np.uint64(self._slots - 1)).astype(np.int64)
        found = self._table.take(slots, axis=0)
        sought = unknown = np.flatnonzero(_differ(found, written))
        for _ in range(_PROBES):
            sought = sought[found[sought, 0] != 0]  # an empty slot ends the search
            slots[sought] += 1
            found[sought] = there = self._table.take(slots[sought], axis=0)
            sought = sought[_differ(there, written.take(sought, axis=0))]
            if not len(sought):
                break
        is_new = _differ(found.take(unknown, axis=0), written.take(unknown, axis=0))
        return found, slots, unknown[is_new]


def _differ(entries: np.ndarray, written: np.ndarray) -> np.ndarray:
    return (entries[:, 0] != written[:, 0]) | (entries[:, 1] != written[:, 1])


def _digests_of_few(name: str, values: pa.Array) -> np.ndarray:
    """Hashes each distinct value of a named column once, since a batch has few steps or ids."""
    encoded = pc.dictionary_encode(
        values if pa.types.is_integer(values.type) else keys.key_of(values).view(pa.large_string()),
        null_encoding="encode",
    )
    distinct = keys.composite(len(encoded.dictionary), [(name, encoded.dictionary)])
    words = keys.mix(keys.words_of(keys.digests_of(distinct)))
    return words.take(encoded.indices.to_numpy(), axis=0)


def _digests_of_runs(texts: pa.Array) -> np.ndarray:
    """Hashes a run of equal texts once, since a prompt's rollouts mostly lie together."""
    is_new = columns.run_starts(texts)
    if 2 * is_new.sum() > len(texts):
        return keys.words_of(keys.digests_of(texts)).copy()
    return keys.words_of(keys.digests_of(texts.filter(is_new)))[is_new.cumsum() - 1]
