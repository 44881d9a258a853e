"""Generated rollouts in the cache: a table for each model and way of sampling."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.cache import fingerprints, release_0_1
from rollsift.cache.costs import Cost
from rollsift.cache.folder import Cache
from rollsift.cache.table import CacheTable
from rollsift.curation.prompts import IDS
from rollsift.data import columns
from rollsift.generation.backend import Backend, Sample, Samples
from rollsift.run_state import RunState
from rollsift.settings.prompts import GenerateSettings

_SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "ids": IDS,
        "length": pa.int64(),
        "finish_reason": pa.string(),
        "seconds": pa.float32(),
    }
)
_SERVED = pa.schema({"table": pa.string()})
_HALF = 2**64


class SavedRollouts:
    """One table of rollouts, each under its prompt's key and its number. No failure is saved."""

    def __init__(self, run: RunState, cache: Cache, name: str) -> None:
        released = chain.from_iterable(work.rollouts() for work in cache.released)
        self.table = CacheTable.shared(
            run, cache, name, _SCHEMA, released if cache.released else None
        )

    def recall(
        self, batch: pa.RecordBatch, prompts: list[int], items: Sequence[range], slots: int
    ) -> tuple[Samples, Cost]:
        """Returns the saved rollouts, and what earlier runs' would cost with so many slots."""
        wanted = [(key, item) for key, own in zip(prompts, items, strict=True) for item in own]
        positions = batch[columns.POSITION].to_numpy().repeat(list(map(len, items)))
        places = release_0_1.place_keys(positions, np.array([item for _, item in wanted], np.int64))
        rows, saved, is_reused = self.table.find(_keys(wanted), places)
        values = zip(*(saved[name].to_pylist() for name in _SCHEMA.names[:-1]), strict=True)
        samples = {wanted[row]: Sample(*own) for row, own in zip(rows, values, strict=True)}
        seconds = float(saved["seconds"].to_numpy()[is_reused].sum())
        tokens = int(saved["length"].fill_null(0).to_numpy()[is_reused].sum())
        return samples, Cost(int(is_reused.sum()), seconds / slots, tokens)

    def add(self, made: Samples, seconds: float) -> None:
        if good := {key: sample for key, sample in made.items() if not sample.error}:
            rows = [(*sample[:-1], seconds / len(made)) for sample in good.values()]
            size = sum(len(s.text or "") + 8 * len(s.ids or ()) for s in good.values())
            self.table.add(_keys(good), rows, size)


def _keys(rollouts: Iterable[tuple[int, int]]) -> np.ndarray:
    """Returns the rollouts' keys. Those of one prompt are neighbours, and so lie in one file."""
    halves = [((prompt // _HALF + item) % _HALF, prompt % _HALF) for prompt, item in rollouts]
    return np.array(halves, np.uint64).reshape(-1, 2)


def saved_rollouts(
    settings: GenerateSettings, run: RunState, cache: Cache, backend: Backend
) -> SavedRollouts | None:
    """Opens the table of a generator's saved rollouts.

    A server that is gone is taken to have the model that it had last, if that is known.
    """
    name = _table_for(settings, backend.model) if backend.model else None
    if settings.is_server:
        key = fingerprints.digests(
            [_table_for(settings, [settings.generator, settings.generator_model])]
        )
        served = CacheTable.shared(run, cache, fingerprints.table_name("servers", None), _SERVED)
        served.is_pure = True  # it only names a table, and is no work to ask the user about
        last = next(iter(served.find(key).entries["table"].to_pylist()), None)
        if name and name != last:
            served.add(key, [[name]])
        served.save()
        name = name or last
    return SavedRollouts(run, cache, name) if name else None


def _table_for(settings: GenerateSettings, model: Any) -> str:
    sampling = fingerprints.without_credentials(settings.generator_kwargs)
    about = [model, float(settings.temperature), settings.max_new_tokens, settings.seed, sampling]
    return fingerprints.table_name("rollouts", about)
