"""Gives each call of a reward a key: a digest of the values that it is given."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from rollsift.cache import fingerprints
from rollsift.data import arrow_types, columns, keys
from rollsift.data.conversion import to_python
from rollsift.data.segments import Groups
from rollsift.data.texts import matches
from rollsift.media.files import CLIPS, PICTURES, Media
from rollsift.rewards import media_options
from rollsift.rewards.inputs import Inputs, stored_text
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.reward import EVERY_COLUMN, CalledReward, Takes
from rollsift.storage.paths import StoragePath

_AT_ONCE = 4096  # rows whose values are made as Python objects
_MEDIA = rf"(?i)\.({'|'.join((*PICTURES, *CLIPS))})\s*$"
_DECODING = 2  # raised whenever a reward would be given other pixels for the same file
_OF_THE_PROMPT_ALONE = ("prompt", "question")
_LONGEST_ENDING, _REQUESTS_AT_ONCE = 8, 16


class CallKeys:
    """Makes the keys of one reward's calls, by which they are saved and equal ones are found."""

    def __init__(self, plan: ScorePlan, reward: CalledReward) -> None:
        self._needs, self._tokenizer = plan.needs(reward), plan.settings.tokenizer
        self._reward = reward

    def of(self, batch: pa.RecordBatch) -> np.ndarray:
        """Returns two uint64 for each row."""
        parts = (batch[start : start + _AT_ONCE] for start in range(0, batch.num_rows, _AT_ONCE))
        own = np.concatenate([fingerprints.combined(len(p), self._digests(p)) for p in parts])
        return (
            _within_groups(own, Groups(batch)) if self._needs.takes == Takes.WHOLE_GROUPS else own
        )

    def _digests(self, batch: pa.RecordBatch) -> Iterator[tuple[str, np.ndarray]]:
        inputs = Inputs(batch, np.arange(batch.num_rows), self._tokenizer, self._reward)
        has_chats = arrow_types.is_messages(columns.optional(batch, columns.PROMPT).type)
        for field in self._needs.fields:
            if field in ("media", "pictures"):
                yield (
                    field,
                    fingerprints.digests([v and [_DECODING, v] for v in _versions(inputs[field])]),
                )
                continue
            if has_chats and field in _OF_THE_PROMPT_ALONE:
                yield field, self._of_each_prompt_once(batch, field)
                continue
            texts = stored_text(batch, field)
            for name, values in ({field: texts} if texts else inputs.all_of([field])).items():
                found = fingerprints.digests(values)
                if field == EVERY_COLUMN:  # one that only other rows have is nothing to this one
                    found = found * (found != fingerprints.digests([None]))
                yield name, found
        if (
            "media" not in self._needs.fields
            and (responses := stored_text(batch, "response")) is not None
        ):
            yield "media", self._media_versions(responses)

    def _of_each_prompt_once(self, batch: pa.RecordBatch, field: str) -> np.ndarray:
        """Returns a field's digests, which are the same for all the rollouts of a chat."""
        codes = keys.codes_of(keys.key_of(batch[columns.PROMPT]))[0]
        firsts = np.unique(codes, return_index=True)[1]
        inputs = Inputs(batch, firsts, self._tokenizer, self._reward)
        return fingerprints.digests(inputs[field])[codes]

    def _media_versions(self, responses: pa.Array) -> np.ndarray:
        """Returns a digest of the version of each file that a response names.

        A response may be the path of a picture, which the next run saves over.
        """
        versions = np.zeros((len(responses), 2), np.uint64)
        endings = pc.binary_slice(responses.cast(pa.large_binary()), -_LONGEST_ENDING)
        rows = np.flatnonzero(matches(endings, _MEDIA))
        paths = to_python(responses.take(rows))
        versions[rows] = fingerprints.digests(list(map(self._stamp, paths)))
        return versions

    def _stamp(self, response: str) -> Any:
        """Returns the size and the time of a local file.

        A model's text must not make this process call an address.
        """
        try:
            about = os.stat(
                os.path.join(media_options.root_of(self._reward.kwargs), response.strip())
            )
        except (OSError, ValueError):
            return None
        return [about.st_size, about.st_mtime_ns]


def _versions(media: list[Media | None]) -> list[Any]:
    """Returns the digest of each picture's bytes, or its file's place, size and time or mark."""

    def stamp(file: str) -> Any:
        try:
            return StoragePath.of(file).stamp(afresh=True)
        except Exception:  # the call will say why, and a failure is not saved
            return None

    files = list({each.file() for each in media if each and not each.content})
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        each_of = pool.map if any("://" in file for file in files) else map
        stamps = dict(zip(files, each_of(stamp, files), strict=True))
    return [
        m
        and (
            xxhash.xxh3_128_hexdigest(m.content)
            if m.content
            else [m.location(), stamps.get(m.file())]
        )
        for m in media
    ]


def _within_groups(own: np.ndarray, groups: Groups) -> np.ndarray:
    """Returns keys that depend on the whole group, in whatever order its rows come.

    Equal rows are told apart by which comes first.
    """
    copy = keys.earlier_equals(own[:, 0] + groups.of_row.astype(np.uint64))
    whole = np.add.reduceat(own, groups.starts)[groups.of_row]
    return keys.mix(keys.mix(own + copy[:, None]) + whole)
