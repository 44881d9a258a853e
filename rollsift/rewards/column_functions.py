"""Runs the functions of --set in reward processes, under their limits and with their cache."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.curation import measures
from rollsift.curation.derivation import Call
from rollsift.data import as_written, columns, keys
from rollsift.data.conversion import from_python, to_python
from rollsift.data.statistics import Earliest, Statistics
from rollsift.errors import UserError
from rollsift.rewards import budget, carrying
from rollsift.rewards.function.columns import VALUE, of_columns
from rollsift.rewards.function.reward import Function
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.reward import COLUMN, EVERY_COLUMN, Needs, Reward
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.settings.read import FunctionCall
from rollsift.settings.score import LIMITS, RewardSpec, ScoreSettings


class FunctionPlan(ScorePlan):
    """One function of --set. Raises if it cannot be loaded."""

    def __init__(self, column: str, function: RewardSpec, limits: ScoreSettings) -> None:
        self.name = re.sub(r"[^\w-]", "_", f"set_{column}")
        own = {name: getattr(limits, name) for name in LIMITS}
        try:
            super().__init__(ScoreSettings(reward={self.name: function}, **own), "auto")
        except UserError as error:
            said = str(error).replace("the reward file", "the file").replace("the reward ", "")
            raise UserError(f"--set {column}: {said}") from None
        (self.wants,) = self._needs.values()
        label = f"--set {f'{column}={self._rewards[0]}'!r}"
        self.call = FunctionCall(self.id, label, self.wants.required)

    def _load(self, rewards: list[Reward]) -> list[Reward]:
        (function,) = rewards
        if not isinstance(function, Function):
            raise UserError(f"{function} is neither SQL nor a function")
        return super()._load([of_columns(function)])

    def rewards(self, batch: pa.RecordBatch) -> list[Reward]:
        """Returns the function as a reward, unchecked, since the reader has checked the columns."""
        return self._rewards


Functions = Mapping[str, tuple[FunctionPlan, Cache | None]]  # by their plans' ids
Checks = Mapping[str, Callable[[Call], Iterator[int]]]  # likewise, each one's `SpotCheck`


class _Caller(Scorer):
    """A scorer that waits for each batch. Unless it `insists`, it gives up if too many fail."""

    insists = False

    def _is_patient(self) -> bool:
        return self.insists or not (self._patience and self._patience.is_failing())

    def called(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Statistics]:
        """Waits for the calls, since the next --set and the bounds need their results."""
        (outcome,) = list(self.add(batch)) or [self._finish_oldest()]
        return outcome.kept, outcome.statistics


class FunctionCaller:
    """Calls the functions for one bundle of a reader, and counts the rows.

    If one keeps failing, its spot check of the whole input tells whether the run must end.
    """

    def __init__(self, plans: Functions, run: RunState, checks: Checks) -> None:
        self._plans, self._run, self._checks = plans, run, checks
        self._statistics, self._records = Statistics(), Counter[str]()
        self._callers = {
            id: _Caller(plan, run, cache, carries=True, may_give_up=id in checks)
            for id, (plan, cache) in plans.items()
        }

    def __call__(self, call: FunctionCall, batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
        """Returns each row's value, and why it has none if its call failed."""
        if not batch.num_rows:
            return pa.nulls(0), pa.nulls(0, pa.string())
        plan, caller = self._plans[call.id][0], self._callers[call.id]
        given = dict(_arguments(batch, plan.wants))
        # A prompt's rollouts make one call for a function of the prompt.
        codes = keys.codes_of(keys.composite(len(batch), list(_exactly(given))))[0]
        firsts = np.unique(codes, return_index=True)[1]
        rows = pa.record_batch(given).take(firsts) if given else batch.select([]).take(firsts)
        for name in (columns.POSITION, columns.ITEM):
            rows = columns.put(rows, name, batch[name].take(firsts))
        rows, statistics = caller.called(rows)
        while (scores := carrying.carried(rows, plan.name)) and scores.not_called.any():
            self._run.once((FunctionCaller, call.id), partial(self._spot_check, call.id))
            caller.insists = True
            rows, more = caller.called(rows)
            statistics.merge(more)
        assert scores
        texts = to_python(scores.entries.get(VALUE, pa.nulls(len(rows))))
        made = json.loads(f"[{','.join(text or 'null' for text in texts)}]")
        failures: list[str | None] = [None] * len(rows)
        tally, places = budget.OF_FUNCTIONS, rows[columns.POSITION].to_numpy()
        copies = np.bincount(codes)
        for row, failure in scores.failures.items():
            failures[row] = f"{call.label}: {failure.detail}"
            key = (plan.name, str(failure.reason), failure.sort)
            statistics.add(tally.failures, Counter({key: int(copies[row])}))
            statistics.add(tally.first, {key: Earliest(1, [(int(places[row]), failure)])})
        if not self._checks:  # this caller makes a spot check, which alone needs the count
            self._records[call.id] += len(batch[columns.POSITION].unique())
        statistics.add(tally.calls, Counter({plan.name: len(batch)}))
        self._statistics.merge(statistics.add(budget.BUDGET, {plan.settings.max_failure_rate}))
        return from_python(made, floats=True).take(codes), pa.array(failures, "str").take(codes)

    def _spot_check(self, id: str) -> None:
        """Raises if a function fails on so many random records that the run is lost."""
        with contextlib.closing(FunctionCaller(self._plans, self._run, {})) as caller:
            for most in self._checks[id](caller):
                samples = min(most, caller._records[id])  # a record's rollouts fail together
                if not budget.check_sample(caller._statistics, self._plans[id][0].name, samples):
                    break

    def statistics(self) -> Statistics:
        """Returns those of the calls since it was last asked."""
        found, self._statistics = self._statistics, Statistics()
        return found

    def close(self) -> None:
        for caller in self._callers.values():
            caller.close()


def _arguments(batch: pa.RecordBatch, wants: Needs) -> Iterator[tuple[str, pa.Array]]:
    if EVERY_COLUMN in wants.fields:
        yield from ((name, as_written.exact(batch, name)) for name in columns.visible(batch.schema))
    for name in (each.removeprefix(COLUMN) for each in wants.fields if each != EVERY_COLUMN):
        if path := measures.find(batch.schema, name):
            is_column = not measures.is_measure(path)
            yield (
                name,
                as_written.exact(batch, path[0]) if is_column else measures.follow(batch, path),
            )


def _exactly(given: Mapping[str, pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    """Yields JSON columns as their text, or a key would not tell 1 from "1" in one."""
    return ((name, getattr(values, "storage", values)) for name, values in given.items())
