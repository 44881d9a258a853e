"""Serves the threads that call one ScoringPool.

A batch costs milliseconds of Python whatever its size, which would cap the callers of single
rollouts at a few hundred a second. So those that arrive while the processes are busy share a batch.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from rollsift.data import columns
from rollsift.data.final_words import without_reasoning
from rollsift.data.ledger import Sieve
from rollsift.data.reasons import Reason
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.scoring import Scorer, session_of
from rollsift.run_state import RunState, when_dropped
from rollsift.trainer.lists import Scores, as_batch, as_scores

_POLL = 0.001  # seconds between looks, for each shared batch that is running
_PATIENCE = 0.1  # seconds for which a finished rollout may wait for the rest of its batch


class _Call(NamedTuple):
    """A call with one rollout."""

    row: dict[str, Any]
    form: tuple[tuple[str, type], ...]  # calls of one form can share a batch
    reply: Future[Scores | None]  # None tells the caller to score it alone


class ScoringService:
    """Keeps a plan's reward processes between calls, and replaces them after an error."""

    def __init__(self, plan: ScorePlan) -> None:
        self.plan, self._lock = plan, threading.RLock()
        self._run: RunState | None = None
        self._callers, self._is_dispatching = 0, False
        self._arrived: list[_Call] = []

    def score(self, lists: dict[str, Any]) -> Scores:
        """Scores columns that have the data model's names."""
        if type(responses := lists.get(columns.RESPONSE)) is list and self.plan.skips_reasoning():
            short = [without_reasoning(each) if type(each) is str else each for each in responses]
            lists = lists | {columns.RESPONSE: short}  # so the reasoning is not even copied
        call = None if self.plan.takes_groups() else _as_call(lists)
        with self._lock:
            self._callers += 1
            if call := call if self._callers > 1 else None:
                self._arrived.append(call)
                if not self._is_dispatching:
                    threading.Thread(target=self._dispatch, daemon=True).start()
                    self._is_dispatching = True
        try:
            return (call.reply.result() if call else None) or self._score_alone(lists)
        finally:
            with self._lock:
                self._callers -= 1

    def close(self, failed: RunState | None = None) -> None:
        """Leaves the current run, unless another thread has replaced the one that `failed`."""
        with self._lock:
            if not (run := self._run) or failed not in (None, run):
                return
            self._run = None
            self._if_dropped.detach()
        session_of(self.plan, run).leave(abandon=bool(failed))

    @contextlib.contextmanager
    def _scorer(self, singly: bool = False) -> Iterator[Scorer]:
        with self._lock:
            if not self._run:
                # A new run, whose slots no loader's forked workers can be holding from the last.
                session_of(self.plan, started := RunState()).join()
                self._run, self._if_dropped = started, when_dropped(self, started.close)
            run = self._run
        try:
            with contextlib.closing(Scorer(self.plan, run, singly=singly)) as scorer:
                yield scorer
        except BaseException:
            self.close(failed=run)
            raise

    def _score_alone(self, lists: dict[str, Any]) -> Scores:
        batch, order = as_batch(lists)
        sieve = Sieve(batch)
        sieve.reject(columns.to_numpy(batch[columns.RESPONSE].is_null()), Reason.NO_RESPONSE)
        outcome = sieve.outcome()
        if outcome.kept.num_rows:
            self.plan.rewards(outcome.kept)  # a missing column is no reason to lose the processes
            with self._scorer() as scorer:
                (scored,) = (*scorer.add(outcome.kept), *scorer.flush())
            outcome = scored.after(outcome)
        return as_scores(batch, outcome, order)

    def _dispatch(self) -> None:
        """Polls the shared batches, and begins the next once no call waits for a process."""
        running: list[Iterator[bool]] = []
        while True:
            backlogs = {batch: next(batch, None) for batch in running}
            running = [batch for batch in running if backlogs[batch] is not None]
            with self._lock:
                if not running and not self._arrived:
                    self._is_dispatching = False
                    return
                calls = [] if any(backlogs.values()) else self._take_alike()
            if calls:
                running.append(self._score_together(calls))
            else:
                time.sleep(_POLL * len(running))

    def _take_alike(self) -> list[_Call]:
        """Takes half of the callers at most, so that the others keep the processes busy."""
        alike = [call for call in self._arrived if call.form == self._arrived[0].form]
        taken = {call.reply: call for call in alike[: (self._callers + 1) // 2 or 1]}
        self._arrived = [call for call in self._arrived if call.reply not in taken]
        return list(taken.values())

    def _score_together(self, calls: list[_Call]) -> Iterator[bool]:
        """Replies to the calls. At each look, yields whether any still waits for a process."""
        try:
            batch, order = as_batch({n: [call.row[n] for call in calls] for n in calls[0].row})
            self.plan.rewards(batch)
        except Exception:  # which only the caller whose row is at fault may get
            for call in calls:
                call.reply.set_result(None)
            return
        try:
            with self._scorer(singly=True) as scorer:
                outcomes, seen, looked = list(scorer.add(batch)), -1, time.monotonic()
                while not outcomes:
                    results, has_backlog = scorer.progress()
                    if results > seen and time.monotonic() > looked + _PATIENCE:
                        outcome, is_final = scorer.so_far()
                        _reply(calls, as_scores(batch, outcome, order), order[is_final])
                        seen, looked = results, time.monotonic()
                    yield has_backlog
                    outcomes = list(scorer.finished())
            _reply(calls, as_scores(batch, outcomes[0], order), order)
        except Exception as error:
            for call in calls:
                if not call.reply.done():
                    call.reply.set_exception(error)


def _as_call(lists: dict[str, Any]) -> _Call | None:
    """Returns None unless the columns are lists that hold one response of text."""
    if any(type(values) is not list or len(values) != 1 for values in lists.values()):
        return None
    row = {name: values[0] for name, values in lists.items()}
    form = tuple((name, type(value)) for name, value in row.items())
    return _Call(row, form, Future()) if type(row.get(columns.RESPONSE)) is str else None


def _reply(calls: list[_Call], scores: Scores, rows: np.ndarray) -> None:
    """Gives each of these calls its own row, without the entries that only others returned."""
    for row in rows.tolist():
        if not calls[row].reply.done():
            own = {
                name: [values[row]]
                for name, values in scores.columns.items()
                if values[row] is not None or name.startswith(columns.reward_column(""))
            }
            one = slice(row, row + 1)
            reply = Scores(scores.rewards[one], scores.statuses[one], scores.details[one], own)
            calls[row].reply.set_result(reply)
