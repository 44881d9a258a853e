"""Scores batches of groups."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.cache.costs import SCORING_COSTS, Cost, Costs
from rollsift.cache.folder import Cache
from rollsift.data import arrow_types, columns, sizes
from rollsift.data.ledger import Outcome
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistics
from rollsift.groups.selection import DEVICES_USED
from rollsift.media.responses import with_versions
from rollsift.rewards import carrying, media_options
from rollsift.rewards.call_keys import CallKeys
from rollsift.rewards.combining import combine
from rollsift.rewards.figures import record_hosts, record_notes
from rollsift.rewards.inputs import Inputs, takes_media
from rollsift.rewards.patience import Patience
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.pool.call_queue import CallQueue
from rollsift.rewards.pool.dispatch import Pool
from rollsift.rewards.results import CallResult
from rollsift.rewards.reward import CalledReward, Reward, StoredReward, Takes
from rollsift.rewards.saved_scores import SavedScores
from rollsift.rewards.scores import Known, RewardScores, from_calls
from rollsift.rewards.session import Session, SharedSession
from rollsift.rewards.shortening import without_reasoning
from rollsift.rewards.unscored import Unscored
from rollsift.run_state import RunState

_UNITS = {Takes.ONE_ROLLOUT: 2048, Takes.SIMILAR_LENGTHS: 64, Takes.MEDIA: 256}
_UNIT_BYTES = 2 * sizes.MB  # of rows for single calls, which are copied several times on their way
_WORTH_SHARING = 32  # rows. Fewer are graded in the time that it takes to find the equal ones
_NOT_CALLED = CallResult(seconds=np.nan)
_NO_GOLD = "no ground truth, so the function was given None (--ground_truth_field)"


class _Calls(NamedTuple):
    """One reward's calls for a batch, and the results that need none."""

    pool: Pool
    queue: CallQueue  # of the rows that are not known
    served: np.ndarray  # how many rollouts each of those is for
    known: list[Known]


def session_of(plan: ScorePlan, run: RunState) -> SharedSession:
    return run.share(plan.id, partial(SharedSession, partial(plan.start, run)))


class Scorer:
    """Scores batches, and takes more while the last calls run, so that a hang idles no core.

    One that `carries` takes rollouts before their grouping, and leaves its calls' results in them
    for a later `Scorer`. One that `may_give_up` leaves that one the calls for which it has no
    `Patience`. One that works `singly` sends a process one rollout at a time, so that none waits
    behind another that hangs.
    """

    def __init__(
        self,
        plan: ScorePlan,
        run: RunState,
        cache: Cache | None = None,
        carries: bool = False,
        singly: bool = False,
        may_give_up: bool = False,
    ) -> None:
        self._plan, self._run, self._cache, self._carries = plan, run, cache, carries
        self._singly = singly
        self._patience = Patience(plan.settings.max_failure_rate) if may_give_up else None
        self._saved: dict[Reward, SavedScores] = {}
        self._joined: tuple[SharedSession, Session] | None = None
        self._pending: deque[tuple[pa.RecordBatch, dict[Reward, _Calls | RewardScores]]] = deque()

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        rewards = self._plan.rewards(batch)
        called = sum(isinstance(reward, CalledReward) for reward in rewards)
        if self._carries:
            rewards = [reward for reward in rewards if isinstance(reward, CalledReward)]
        else:
            roots = (media_options.root_of(reward.kwargs) for reward in reversed(rewards))
            batch = with_versions(batch, next(filter(None, roots), ""))
        self._pending.append(
            (batch, {reward: self._begin(batch, reward, called) for reward in rewards})
        )
        if not called:
            self._run.advance("scoring", batch.num_rows)
        yield from self.finished()

    def finished(self) -> Iterator[Outcome]:
        """Yields the oldest batches that are done, and waits only if too many rows are pending."""
        while self._pending and (
            all(calls.queue.done.is_set() for calls in self._oldest_calls())
            or sum(waiting.nbytes for waiting, _ in list(self._pending)[1:]) > sizes.BUCKET // 2
        ):
            yield self._finish_oldest()

    def progress(self) -> tuple[int, bool]:
        """Returns the oldest batch's count of results, and whether any call waits for a process."""
        for calls in (begun := self._oldest_calls()):
            calls.pool.check()
        return sum(len(calls.queue.results) for calls in begun), any(c.queue for c in begun)

    def so_far(self) -> tuple[Outcome, np.ndarray]:
        """Returns the oldest batch's outcome as it stands, and the rows for which it is final."""
        (batch, begun), settings = self._pending[0], self._plan.settings
        scored, is_final = [], np.ones(batch.num_rows, bool)
        for reward, work in begun.items():
            if isinstance(work, _Calls):
                known = [row for some in work.known for row in some.rows]
                called, results = np.delete(np.arange(len(batch)), known), work.queue.results.copy()
                is_final[np.delete(called, list(results))] = False
                work = self._scores_of(batch, results, work.known, CallResult())
            scored.append((reward, work))
        return combine(batch, scored, settings), is_final

    def flush(self) -> Iterator[Outcome]:
        while self._pending:
            yield self._finish_oldest()
        self.close()

    def close(self) -> None:
        if self._joined:
            (shared, _), self._joined = self._joined, None
            shared.leave(abandon=bool(self._pending))
        while self._saved:
            self._saved.popitem()[1].table.save()

    def _oldest_calls(self) -> list[_Calls]:
        return [work for work in self._pending[0][1].values() if isinstance(work, _Calls)]

    def _begin(self, batch: pa.RecordBatch, reward: Reward, called: int) -> _Calls | RewardScores:
        plan, run = self._plan, self._run
        if isinstance(reward, StoredReward):
            return reward.scores(batch, plan.settings)
        assert isinstance(reward, CalledReward)
        carried = carrying.carried(batch, reward.name)
        if carried and not carried.not_called.any():
            return carried
        if not batch.num_rows:
            return from_calls({})
        if not self._joined:
            shared = session_of(plan, run)
            self._joined = shared, shared.join()
        session, needs = self._joined[1], plan.needs(reward)
        # The samples are drawn from all the rows, because failures gather in those left.
        samples, run_size = _one_of_each_group(batch, _shuffled(batch)), _run_size(batch)
        left = self._unscored(batch, reward, carried, samples)
        saved, batch, pool = self._saved.get(reward), left.batch, session.pools[reward]
        units, is_sample = _arrange(batch, needs.takes) if left else ([], samples[:0])
        if len(left) < len(samples):
            is_sample, count = samples[left.places], len(samples) - int(left.served.sum())
            session.budget.observe_known(count, int(samples.sum() - is_sample.sum()))
            earlier = len(left.known[0].rows) if carried else 0
            run.advance("scoring", (count - earlier) / called)

        def make_values(rows: list[int]) -> dict[str, list[Any]]:
            return Inputs(batch, rows, plan.settings.tokenizer, reward).all_of(needs.fields)

        values: Callable[[list[int]], dict[str, list[Any]]] = make_values
        if self._singly and units and needs.takes == Takes.ONE_ROLLOUT:
            every = list(range(batch.num_rows))
            units, values = [[row] for row in every], partial(_of_rows, make_values(every))

        def observe(rows: list[int], results: list[CallResult], are_parted: bool) -> None:
            counts = left.served[rows]
            run.advance("scoring", int(counts.sum()) / called)
            if saved and not are_parted:
                saved.add(left.keys[rows], results)
            calls = zip(results, is_sample[rows].tolist(), counts.tolist(), strict=True)
            session.budget.observe(reward.name, calls, run_size * called)
            if self._patience:
                self._patience.observe(results)

        number, is_wanted = pool.setup.rewards.index(reward), self._is_patient
        queue = CallQueue(number, needs.takes, units, values, observe, is_wanted)
        pool.submit(queue)
        return _Calls(pool, queue, left.served, left.known)

    def _unscored(
        self,
        batch: pa.RecordBatch,
        reward: CalledReward,
        carried: RewardScores | None,
        samples: np.ndarray,
    ) -> Unscored:
        """Returns the rows whose results are not carried, plain, another row's or saved."""
        plan = self._plan
        skips = reward.skips_reasoning(plan.settings)
        left = Unscored(without_reasoning(batch) if skips else batch)
        if carried:  # which has the plain scores too
            left.settle(carrying.as_known(carried))
        else:
            left.settle_plain(reward)
        saved = self._saved_scores(reward) if left else None
        shares = plan.needs(reward).takes == Takes.ONE_ROLLOUT and plan.is_pure(reward)
        shares &= len(left) >= _WORTH_SHARING and not self._singly
        if saved or shares:
            left.batch = reward.cut_down(left.batch, plan.settings)
            left.keys = CallKeys(plan, reward).of(left.batch)
        if shares:
            left.share_calls(samples)
        if saved:
            left.settle(saved.recall(left.batch, left.keys))
        return left

    def _is_patient(self) -> bool:
        return not self._patience or self._patience.lasts()

    def _saved_scores(self, reward: CalledReward) -> SavedScores | None:
        if self._cache and reward not in self._saved:
            self._saved[reward] = SavedScores(self._plan, reward, self._run, self._cache)
        return self._saved.get(reward)

    def _scores_of(
        self,
        batch: pa.RecordBatch,
        results: dict[int, CallResult],
        known: list[Known],
        lacking: CallResult = _NOT_CALLED,
    ) -> RewardScores:
        called = batch.num_rows - sum(len(some.rows) for some in known)
        if len(results) < called:
            results = dict.fromkeys(range(called), lacking) | results
        return from_calls(results, known, len(self._plan.settings.specs()) == 1)

    def _finish_oldest(self) -> Outcome:
        batch, begun = self._pending[0]
        scored, statistics = [], Statistics()
        for reward, work in begun.items():
            if isinstance(work, _Calls):
                results = work.pool.wait(work.queue, self._run.check)
                statistics.add(DEVICES_USED, {work.pool.setup.device})
                statistics.add(SCORING_COSTS, {reward.name: _costs(work)})
                work = self._scores_of(batch, results, work.known)
            if isinstance(reward, CalledReward) and len(batch) and not self._carries:
                if (needs := self._plan.needs(reward)).names_gold:
                    work.notes[_NO_GOLD] = columns.optional(batch, columns.GROUND_TRUTH).null_count
                if takes_media(needs, batch):
                    record_hosts(statistics, batch)
            scored.append((reward, work))
        self._pending.popleft()
        if not self._carries:
            outcome = combine(carrying.without_carried(batch), scored, self._plan.settings)
        else:
            for reward, scores in scored:
                batch = carrying.carry(batch, reward.name, scores)
                record_notes(statistics, reward.name, scores)
            outcome = Outcome(batch)
        for each in (statistics, *(saved.table.statistics() for saved in self._saved.values())):
            outcome.statistics.merge(each)
        return outcome


def _of_rows(values: dict[str, list[Any]], rows: list[int]) -> dict[str, list[Any]]:
    return {name: [each[row] for row in rows] for name, each in values.items()}


def _run_size(batch: pa.RecordBatch) -> int:
    """Returns how many rollouts the run has read, or 0 if that is not known yet."""
    marks = columns.is_grouped(batch.schema) and batch.schema.field(columns.GROUP_ID).metadata
    return int((marks or {}).get(columns.RUN_SIZE, 0))


def _costs(work: _Calls) -> Costs:
    """Counts each rollout of a shared call, since which are shared depends on the batch."""

    def cost(served: np.ndarray, seconds: np.ndarray) -> Cost:
        return Cost(int(served.sum()), float(seconds.sum()) / work.pool.size)

    results = work.queue.results
    costs = Costs(cost(work.served[list(results)], np.array([r.seconds for r in results.values()])))
    for some in work.known:
        if (is_reused := some.is_reused) is not None:
            served, seconds = np.asarray(some.served), np.asarray(some.seconds)
            costs += Costs(*(cost(served[own], seconds[own]) for own in (~is_reused, is_reused)))
    return costs


def _arrange(batch: pa.RecordBatch, takes: Takes) -> tuple[list[list[int]], np.ndarray]:
    """Returns the rows in units, and the samples for the failure budget.

    Both are chosen at random, so that the first calls say something about all of them.
    """
    rng, shuffled = np.random.default_rng(1), _shuffled(batch)
    if takes == Takes.ONE_ROLLOUT:
        fitting = len(batch) * _UNIT_BYTES // pa.ipc.get_record_batch_size(batch)
        size = max(1, min(_UNITS[takes], fitting))
        return _cut(shuffled, size), _one_of_each_group(batch, shuffled)
    if takes == Takes.WHOLE_GROUPS:
        groups = np.split(np.arange(batch.num_rows), Groups(batch).starts[1:])
        units, is_sample = [rows.tolist() for rows in groups], _one_of_each_group(batch, shuffled)
    else:
        is_media = takes == Takes.MEDIA
        order = (
            np.arange(batch.num_rows) if is_media else np.argsort(_lengths(batch), kind="stable")
        )
        units = _cut(order, _UNITS[takes])
        is_sample = np.isin(np.arange(batch.num_rows), [rng.choice(unit) for unit in units])
    return [units[index] for index in rng.permutation(len(units))], is_sample


def _shuffled(batch: pa.RecordBatch) -> np.ndarray:
    """Returns the order in which the rows are called.

    Rows before their grouping stay in order, so that one process parses a prompt's gold.
    """
    if not columns.is_grouped(batch.schema):
        return np.arange(batch.num_rows)
    return np.random.default_rng(0).permutation(batch.num_rows)


def _cut(order: np.ndarray, size: int) -> list[list[int]]:
    return [order[start : start + size].tolist() for start in range(0, len(order), size)]


def _one_of_each_group(batch: pa.RecordBatch, order: np.ndarray) -> np.ndarray:
    """Marks each group's first in this order. Rows in the input's order are no sample of it."""
    is_first = np.zeros(batch.num_rows, bool)
    if columns.is_grouped(batch.schema):
        is_first[order[np.unique(Groups(batch).of_row[order], return_index=True)[1]]] = True
    return is_first & ~columns.to_mask(columns.optional(batch, columns.LATER_WAVE).cast(pa.bool_()))


def _lengths(batch: pa.RecordBatch) -> np.ndarray:
    total = np.zeros(batch.num_rows, np.int64)
    for values in (columns.optional(batch, name) for name in (columns.PROMPT, columns.RESPONSE)):
        if arrow_types.is_text(values.type):
            total += arrow_types.bytes_in(values)
        elif arrow_types.is_token_ids(values.type):
            total += arrow_types.lengths_of(values)
    return total
