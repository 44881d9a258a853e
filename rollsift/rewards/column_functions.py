"""Runs the functions of --set in reward processes, under their limits and with their cache."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.curation import measures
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


class _Caller(Scorer):
    """A scorer that waits for each batch."""

    def called(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Statistics]:
        """Waits for the calls, since the next --set and the bounds need their results."""
        (outcome,) = list(self.add(batch)) or [self._finish_oldest()]
        return outcome.kept, outcome.statistics


class FunctionCaller:
    """Calls the functions for one bundle of a reader, and counts the calls."""

    def __init__(self, plans: Functions, run: RunState) -> None:
        self._plans, self._statistics = {id: plan for id, (plan, _) in plans.items()}, Statistics()
        self._callers = {id: _Caller(p, run, cache, True) for id, (p, cache) in plans.items()}

    def __call__(self, call: FunctionCall, batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
        """Returns each row's value, and why it has none if its call failed."""
        if not batch.num_rows:
            return pa.nulls(0), pa.nulls(0, pa.string())
        plan, given = self._plans[call.id], dict(_arguments(batch, self._plans[call.id].wants))
        # A prompt's rollouts make one call for a function of the prompt.
        codes = keys.codes_of(keys.composite(len(batch), list(_exactly(given))))[0]
        firsts = np.unique(codes, return_index=True)[1]
        rows = pa.record_batch(given).take(firsts) if given else batch.select([]).take(firsts)
        for name in (columns.POSITION, columns.ITEM):
            rows = columns.put(rows, name, batch[name].take(firsts))
        # Each is a group, and so a sample by which a broken function is stopped early.
        rows = columns.put(rows, columns.GROUP_ID, pa.array(range(len(rows))).cast(pa.string()))
        rows, statistics = self._callers[call.id].called(rows)
        scores = carrying.carried(rows, plan.name)
        assert scores
        texts = to_python(scores.entries.get(VALUE, pa.nulls(len(rows))))
        made = json.loads(f"[{','.join(text or 'null' for text in texts)}]")
        failures: list[str | None] = [None] * len(rows)
        tally, places = budget.OF_FUNCTIONS, rows[columns.POSITION].to_numpy()
        for row, failure in scores.failures.items():
            failures[row] = f"{call.label}: {failure.detail}"
            key = (plan.name, str(failure.reason), failure.sort)
            statistics.add(tally.failures, Counter([key]))
            statistics.add(tally.first, {key: Earliest(1, [(int(places[row]), failure)])})
        statistics.add(tally.calls, Counter({plan.name: len(rows)}))
        self._statistics.merge(statistics.add(budget.BUDGET, {plan.settings.max_failure_rate}))
        return from_python(made, floats=True).take(codes), pa.array(failures, "str").take(codes)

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
