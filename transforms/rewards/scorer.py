"""Scores batches of groups. The scorers of one process share one pool."""

import os
import sys
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.transforms.core import columns, fields, kinds, sizes
from rollsift.transforms.core.ledger import Outcome
from rollsift.transforms.core.monitor import MONITOR, Cancelled
from rollsift.transforms.core.segments import Groups
from rollsift.transforms.core.settings import ScoreSettings
from rollsift.transforms.rewards import machine, scores
from rollsift.transforms.rewards.budget import EarlyBudget
from rollsift.transforms.rewards.combining import combine
from rollsift.transforms.rewards.pool import Job, Pool
from rollsift.transforms.rewards.process import check_loadable
from rollsift.transforms.rewards.protocol import Setup
from rollsift.transforms.rewards.results import Result
from rollsift.transforms.rewards.spec import Function, Reward, Stored, parse_rewards


class ScorePlan:
    """Raises if a reward cannot be parsed or imported."""

    def __init__(self, settings: ScoreSettings) -> None:
        self.settings = settings
        self._rewards = parse_rewards(settings.reward, settings.reward_weights)
        self.called = [reward for reward in self._rewards if isinstance(reward.source, Function)]
        self.run = uuid.uuid4().hex
        self._path = tuple(os.path.abspath(folder) for folder in (*sys.path, os.curdir))
        if self.called:
            check_loadable(self.setup())

    def rewards(self, batch: pa.RecordBatch) -> list[Reward]:
        weights = self.settings.reward_weights
        return self._rewards or parse_rewards([scores.default_spec(batch)], weights)

    def processes(self) -> int:
        return self.settings.num_processes or machine.cores()

    def setup(self) -> Setup:
        """For the machine that this is called on."""
        functions = tuple(r.source for r in self.called if isinstance(r.source, Function))
        share = max(machine.memory() // (2 * self.processes()), 512 * sizes.MB)
        return Setup(
            functions, self._path, self.settings.timeout, self.settings.reward_memory or share
        )


@dataclass
class _Shared:
    pool: Pool
    budget: EarlyBudget
    users: int = 0


_SHARED: dict[str, _Shared] = {}
_LOCK = threading.Lock()


def stop_all_pools() -> None:
    with _LOCK:
        running = list(_SHARED.values())
    for shared in running:
        shared.pool.close(Cancelled())


class Scorer:
    """Takes further batches while the last calls of earlier ones run, so a hang idles no core."""

    def __init__(self, plan: ScorePlan) -> None:
        self._plan = plan
        self._shared: _Shared | None = None
        self._pending: deque[tuple[pa.RecordBatch, dict[str, Job]]] = deque()

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        jobs = {reward.name: self._submit(batch, i) for i, reward in enumerate(self._plan.called)}
        self._pending.append((batch, jobs))
        while self._pending and (
            all(job.done.is_set() for job in self._pending[0][1].values())
            or sum(waiting.nbytes for waiting, _ in list(self._pending)[1:]) > sizes.BUCKET // 2
        ):
            yield self._finish_oldest()

    def flush(self) -> Iterator[Outcome]:
        while self._pending:
            yield self._finish_oldest()
        self.close()

    def close(self) -> None:
        shared, self._shared = self._shared, None
        if not shared:
            return
        with _LOCK:
            shared.users -= 1
            if shared.users:
                return
            del _SHARED[self._plan.run]
        shared.pool.close(Cancelled() if self._pending else None)

    def _finish_oldest(self) -> Outcome:
        batch, jobs = self._pending[0]
        scored = []
        for reward in self._plan.rewards(batch):
            if isinstance(reward.source, Stored):
                scored.append((reward, scores.from_column(batch, reward.source)))
            else:
                results = self._join().pool.wait(jobs[reward.name]) if batch.num_rows else {}
                scored.append((reward, scores.from_calls(results)))
        self._pending.popleft()
        if not jobs:
            MONITOR.advance("scoring", batch.num_rows)
        return combine(batch, scored, self._plan.settings)

    def _join(self) -> _Shared:
        plan = self._plan
        with _LOCK:
            if not self._shared:
                if plan.run not in _SHARED:
                    pool = Pool(plan.setup(), plan.processes(), plan.run)
                    _SHARED[plan.run] = _Shared(
                        pool, EarlyBudget(plan.settings.max_failure_rate, pool.size)
                    )
                self._shared = _SHARED[plan.run]
                self._shared.users += 1
        return self._shared

    def _submit(self, batch: pa.RecordBatch, function: int) -> Job:
        name, functions = self._plan.called[function].name, len(self._plan.called)
        # In a random order, the first calls say something about all of them.
        order = np.random.default_rng(0).permutation(batch.num_rows)
        is_sample = np.zeros(batch.num_rows, bool)
        is_sample[order[np.unique(Groups(batch).of_row[order], return_index=True)[1]]] = True
        run_size = (batch.schema.field(columns.GROUP_ID).metadata or {}).get(columns.RUN_SIZE)
        calls_in_run = run_size and int(run_size) * functions
        shared = self._join() if batch.num_rows else None

        def observe(rows: list[int], results: list[Result]) -> None:
            assert shared
            MONITOR.advance("scoring", len(rows) / functions)
            shared.budget.observe(
                name, zip(results, is_sample[rows].tolist(), strict=True), calls_in_run
            )

        job = Job(
            function, order.tolist(), lambda field, rows: _values(batch, field, rows), observe
        )
        if shared:
            shared.pool.submit(job)
        return job


def _values(batch: pa.RecordBatch, field: str, rows: list[int]) -> list[Any]:
    if field != "response":
        return columns.optional(batch, fields.CARRIED[field]).take(rows).to_pylist()
    responses = fields.require(batch, columns.RESPONSE, "the reward").take(rows)
    if kinds.is_messages(responses.type):
        return [_spoken(messages) for messages in responses.to_pylist()]
    return responses.to_pylist()


def _spoken(messages: list[dict[str, Any]]) -> str:
    """A verl-style function takes text, so it gets what the assistant said."""
    turns = (
        turn.get("content") for turn in messages if turn and turn.get("role") in ("assistant", None)
    )
    return "\n".join(str(content) for content in turns if content is not None)
