"""Generates and scores each prompt's rollouts a few at a time, until its verdict is settled."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.cache.folder import Cache
from rollsift.data import columns, ledger, reasons, schemas
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Reason
from rollsift.data.segments import Groups
from rollsift.data.sorting import order_by
from rollsift.generation import stopping
from rollsift.generation.backend import Samples
from rollsift.generation.generation import ACTIVITY, Generation
from rollsift.generation.generator import Generator
from rollsift.generation.rollouts import A_FAILURE, as_groups, record_alike
from rollsift.generation.sampler import Call, Order
from rollsift.generation.stopping import StoppingRule, Tally
from rollsift.groups import pass_scores, passing
from rollsift.groups.filtering import BOUND_NEEDS_PASSES
from rollsift.groups.grouping import group_hashes
from rollsift.groups.metrics import metric_of
from rollsift.groups.pass_scores import PassRule
from rollsift.rewards.budget import SPARED
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState


@dataclass(frozen=True)
class WavePlan:
    """What is done to each wave of rollouts, and what decides on the next."""

    rule: StoppingRule
    passes: PassRule
    sieves: Sequence[Callable[[pa.RecordBatch], Outcome]]  # which come before the scoring
    scorer: Callable[[], Scorer]


class _Asked(NamedTuple):
    """A prompt's wave that is being generated."""

    order: Order
    place: int  # in the order
    call: Call | None


class _Slice:
    """Prompts whose groups are passed on together, and all that has come of their waves."""

    def __init__(self, encoded: Outcome, rule: StoppingRule, step: float) -> None:
        self.prompts, self.rule, self.step = encoded.kept, rule, step
        self.records, count = replace(encoded, kept=None), len(self.prompts)
        self.positions = self.prompts[columns.POSITION].to_numpy()
        self.tallies = [Tally(past=past) for past in stopping.pasts_of(self.prompts)]
        self.asked: dict[int, _Asked] = {}
        self.orders: list[Order] = []
        self.samples: Samples = {}
        self.unsettled, self._by_position = count, np.argsort(self.positions)
        self._metric, self._passed = np.full((2, count, rule.size), np.nan)
        self._is_answered, self._has_failed = np.zeros((2, count), bool)
        self.first_wave = rule.first_wave(self.prompts.schema)
        self._scored: list[pa.RecordBatch] = []
        self._emptied: list[tuple[int, pa.RecordBatch]] = []  # a stage, and its rows for groups/

    def rows_of(self, positions: pa.Array) -> np.ndarray:
        found = self.positions.searchsorted(positions.to_numpy(), sorter=self._by_position)
        return self._by_position[found]

    def note(self, stage: int, outcome: Outcome) -> pa.RecordBatch:
        """Keeps a wave's records. A group that has lost this wave may have rows in another."""
        for lost in outcome.rejected:
            reason = lost[ledger.REASON][0].as_py()
            if reasons.describe(reason)[0] in ("generate", "score"):
                self._has_failed[self.rows_of(lost[columns.POSITION])] = True
        self._emptied += [(stage, groups) for groups in outcome.groups]
        self.records = replace(outcome, kept=None, groups=[]).after(self.records)
        return outcome.kept

    def observe(self, scored: pa.RecordBatch, passes: PassRule) -> None:
        self._scored.append(columns.without(scored, columns.LATER_WAVE))
        rows, items = self.rows_of(scored[columns.POSITION]), scored[columns.ITEM].to_numpy()
        self._has_failed[rows[passing.failed(scored)]] = True
        metric = metric_of(scored, passes.metric)[1]
        self._metric[rows, items] = deciding = np.where(np.isfinite(metric), metric, np.nan)
        is_answered = np.ones(len(rows), bool)
        if self.rule.filters.bounds_pass_rate:
            marked = passing.mark_passes(scored, passes).statistics
            passing.require_passes(marked, BOUND_NEEDS_PASSES, is_whole_run=False)
            found = pass_scores.pass_scores(scored, passes).values
            deciding = passing.only_earned(found, passing.failed(scored))
            is_answered = pass_scores.passes(deciding) | ~passing.is_cut_off(scored)
        passed = pass_scores.passes(deciding)
        self._passed[rows, items] = np.where(np.isnan(deciding), np.nan, passed)
        self._is_answered[rows[is_answered]] = True

    def next_wave(self, row: int) -> range:
        """Returns the rollouts that a prompt gets next, once its last ones have been observed."""
        rule, made = self.rule, self.tallies[row].made
        metric, passed = (each[~np.isnan(each)] for each in (self._metric[row], self._passed[row]))
        self.tallies[row] = tally = self.tallies[row]._replace(
            judged=len(passed),
            passed=int(passed.sum()),
            spread=rule.spread_of(metric, left := rule.size - made),
            is_answered=bool(self._is_answered[row]),
        )
        if left and (doubt := rule.doubt(tally)) is not None:
            lengths = (self.samples[row, item].length or 0 for item in range(made))
            stopping.record_stop(self.records.statistics, left, sum(lengths) * left // made, doubt)
            self.records.statistics.add(SPARED, left * (not self._has_failed[row]))
            return range(0)
        return range(made, made + rule.wave_after(tally))

    def groups(self, needs_all: bool) -> Outcome:
        """Returns each prompt's waves as one group. With `needs_all`, a failure rejects it."""
        waves = [wave for wave in self._scored if len(wave)] or self._scored[:1]
        schema = schemas.unify(wave.schema for wave in waves)
        batch = pa.concat_batches([schemas.conform(wave, schema) for wave in waves])
        batch = batch.take(order_by(group_hashes(batch), batch[columns.ITEM].to_numpy()))
        rows = self.rows_of(batch[columns.POSITION])
        sizes = np.array([tally.made for tally in self.tallies], np.int64)[rows]
        batch = columns.put(batch, columns.GROUP_SIZE, sizes)
        sieve = Sieve(columns.put(batch, columns.STOPPED_EARLY, sizes < self.rule.size))
        if needs_all:
            failed = [row for (row, _), sample in self.samples.items() if sample.error]
            sieve.reject(np.isin(rows, failed), Reason.WRONG_GROUP_SIZE, A_FAILURE)
        outcome = sieve.outcome(Groups(batch))
        outcome.groups += self._lost(set(rows.tolist()))
        return outcome.after(self.records)

    def _lost(self, listed: set[int]) -> Iterator[pa.RecordBatch]:
        """Yields the groups that have no rollout left, each as of its last stage."""
        for _, groups in sorted(self._emptied, key=lambda each: -each[0]):
            rows = self.rows_of(groups[ledger.FACTS_POSITION]).tolist()
            if new := [at for at, row in enumerate(rows) if row not in listed]:
                listed.update(rows)
                yield groups.take(new)


class Waves(Generation):
    """One worker's generating and scoring, in which a prompt waits for no other's reply."""

    def __init__(
        self, generator: Generator, run: RunState, cache: Cache | None, plan: WavePlan
    ) -> None:
        super().__init__(generator, run, cache)
        self._plan, self._scorer = plan, plan.scorer()
        self._slices: list[_Slice] = []
        self._scoring: deque[tuple[_Slice, list[int]]] = deque()

    def close(self) -> None:
        super().close()
        self._scorer.close()

    def _held(self) -> int:
        return sum(len(each.prompts) for each in self._slices)

    def _without_prompts(self, encoded: Outcome) -> Outcome:
        nothing = _Slice(encoded, self._plan.rule, 0)
        (scored,) = self._plan.scorer().add(self._sifted(nothing, {}))
        nothing.observe(nothing.note(0, scored), self._plan.passes)
        return nothing.groups(needs_all=False)

    def _begin(self, encoded: Outcome, step: float) -> None:
        self._slices.append(new := _Slice(encoded, self._plan.rule, step))
        stopping.record_first_wave(new.records.statistics, new.first_wave)
        self._ask(new, dict.fromkeys(range(len(new.prompts)), range(new.first_wave)))

    def _advance(self) -> Iterator[Outcome]:
        for each in self._slices:
            self._score_replies(each)
        if self._scoring:
            self._scorer.progress()  # which raises if the rewards have failed the run
            self._decide(self._scorer.finished())
        for each in [each for each in self._slices if not each.unsettled]:
            self._slices.remove(each)
            outcome = each.groups(needs_all=bool(self._generator.group_size))
            record_alike(outcome.statistics, each.samples, self._generator.settings)
            yield self._with_costs(outcome, each.orders)

    def _ask(self, some: _Slice, waves: dict[int, range]) -> None:
        order = self._order(some.prompts.take(list(waves)), list(waves.values()))
        some.orders.append(order)
        calls = {request.row: call for call in order.calls for request in call.requests}
        # A local model's one call holds up the saved prompts too, so that no timing makes a batch.
        shared = None if self._generator.settings.is_server else next(iter(order.calls), None)
        for place, (row, wave) in enumerate(waves.items()):
            some.asked[row] = _Asked(order, place, calls.get(order.prompts[place], shared))
            some.tallies[row] = some.tallies[row]._replace(made=wave.stop)

    def _score_replies(self, some: _Slice) -> None:
        samples: Samples = {}
        for row, (order, place, call) in list(some.asked.items()):
            if not call or call.future not in self._open:
                del some.asked[row]
                key, made = order.prompts[place], call.made if call else {}
                for item in order.wanted[place]:
                    samples[row, item] = made.get((key, item)) or order.saved[key, item]
        if samples:
            some.samples |= samples
            self._run.advance(ACTIVITY, some.step * len(samples))
            self._scoring.append((some, sorted({row for row, _ in samples})))
            self._decide(self._scorer.add(self._sifted(some, samples)))

    def _sifted(self, some: _Slice, samples: Samples) -> pa.RecordBatch:
        batch = some.note(0, as_groups(some.prompts, samples, self._generator.settings, None))
        for stage, sieve in enumerate(self._plan.sieves, 1):
            batch = some.note(stage, sieve(batch))
        is_later = batch[columns.ITEM].to_numpy() >= some.first_wave
        return columns.put(batch, columns.LATER_WAVE, is_later)

    def _decide(self, scored: Iterator[Outcome]) -> None:
        """Orders the next wave of each prompt that these scores leave unsettled."""
        for outcome in scored:
            some, rows = self._scoring.popleft()
            some.observe(some.note(len(self._plan.sieves) + 1, outcome), self._plan.passes)
            waves = {row: wave for row in rows if (wave := some.next_wave(row))}
            some.unsettled -= len(rows) - len(waves)
            spared = (some.rule.size - some.tallies[row].made for row in rows if row not in waves)
            self._run.advance(ACTIVITY, some.step * sum(spared))
            if waves:
                self._ask(some, waves)
