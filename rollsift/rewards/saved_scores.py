"""One reward's results in the cache, each under the key of its call."""

import json
from itertools import chain

import numpy as np
import pyarrow as pa

from rollsift.cache import release_0_1
from rollsift.cache.folder import Cache
from rollsift.cache.table import CacheTable
from rollsift.data import columns
from rollsift.data.conversion import to_python
from rollsift.data.segments import Groups
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.results import CallResult
from rollsift.rewards.reward import CalledReward, Takes
from rollsift.rewards.scores import Known
from rollsift.run_state import RunState

_SCHEMA = pa.schema({"score": pa.float64(), "seconds": pa.float32(), "entries": pa.large_string()})


class SavedScores:
    """One reward's table in the cache. A failure is not saved, and so is tried again."""

    def __init__(self, plan: ScorePlan, reward: CalledReward, run: RunState, cache: Cache) -> None:
        self._plan, self._reward, self._needs = plan, reward, plan.needs(reward)
        released = chain.from_iterable(work.scores(reward.name) for work in cache.released)
        name = plan.fingerprint(reward)
        is_usable = cache.released and "media" not in self._needs.fields  # 0.1.0 decoded otherwise
        self.table = CacheTable.shared(run, cache, name, _SCHEMA, released if is_usable else None)

    def recall(self, batch: pa.RecordBatch, wanted: np.ndarray) -> Known:
        """Returns the saved scores of a batch's rows. `wanted` are the batch's keys."""
        self.table.is_pure = self._plan.is_pure(self._reward)
        places = (batch[name].to_numpy() for name in (columns.POSITION, columns.ITEM))
        rows, saved, is_reused = self.table.find(wanted, release_0_1.place_keys(*places))
        if self._needs.takes == Takes.WHOLE_GROUPS and len(rows) < batch.num_rows:
            # The call for a row that failed must be given the others of its group too.
            groups = Groups(batch)
            is_whole = np.bincount(groups.of_row[rows], minlength=len(groups)) == groups.sizes
            usable = is_whole[groups.of_row[rows]]
            rows, saved, is_reused = rows[usable], saved.filter(usable), is_reused[usable]
        entries = None
        if saved["entries"].null_count < len(rows):
            entries = json.loads(f"[{','.join(to_python(saved['entries'].fill_null('null')))}]")
        scores, seconds = (columns.to_numpy(saved[name]) for name in ("score", "seconds"))
        return Known(rows, scores, seconds, entries, is_reused)

    def add(self, wanted: np.ndarray, results: list[CallResult]) -> None:
        good = [at for at, result in enumerate(results) if not result.failure]
        rows = [
            (score, seconds, json.dumps(entries) if entries else None)
            for score, entries, _, seconds in map(results.__getitem__, good)
        ]
        self.table.add(wanted[good], rows, sum(len(row[-1] or "") for row in rows))
