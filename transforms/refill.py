"""Generates and scores in rounds, until enough groups pass the filters."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from rollsift.curation import sampling
from rollsift.curation.prompts import check_tokenizer
from rollsift.data.ledger import Outcome
from rollsift.data.tally import Tally
from rollsift.generation import rounds
from rollsift.generation.generator import ACTIVITY, Generator
from rollsift.groups.grouping import group_hashes
from rollsift.run_state import MONITOR
from rollsift.settings.prompts import PromptSettings
from rollsift.settings.stages import FilterSettings
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Span, Spilled, buckets
from rollsift.transforms.engine.rows import Rows, Stage, advance, planned_schema, rehearse
from rollsift.transforms.engine.shuffle import gather, park, spread
from rollsift.transforms.engine.step import each, run_step
from rollsift.transforms.generate import generate

_PROMPTS, _SCORED = "prompts", "scored"
_TASK = 128  # prompts


class SampleInRounds(Stage):
    """Takes arranged prompts, and gives every scored group of every round.

    Each of the possible rounds is a part of one graph, so a cluster needs no launcher to go on.
    A round that is not needed has no tasks. Prompts are encoded only when they are drawn.
    """

    def __init__(
        self,
        generator: Generator,
        encode: PromptSettings,
        score: Stage,
        passing: FilterSettings,
        folder: StoragePath,
    ) -> None:
        super().__init__()
        check_tokenizer(encode)
        self._generator, self._encode, self._score = generator, encode, score
        self._passing, self._folder = passing, folder

    def expand(self, prompts: Rows) -> Rows:
        generator, folder = self._generator, self._folder
        draws = _Draws(generator, self._encode, self._passing.target_groups or 0)
        rehearse(prompts, draws.encode)
        waiting, _ = park(prompts.kept, "Park", folder, _PROMPTS, sampling.draw_order)
        state, accounts = gather([waiting], "Wait"), prompts.accounts
        for number in range(1, generator.settings.max_rounds + 1):
            name = f"Round {number}"
            tasks = spread(state, f"{name}/Draw", partial(draws.tasks, number=number))
            made = generate(tasks, f"{name}/Generate", generator, prompts, accounts)
            scored = made | f"{name}/Score" >> self._score
            count = partial(rounds.count_passing, settings=self._passing, number=number)
            parked, _ = park(scored.kept, f"{name}/Park", folder, _SCORED, group_hashes, count)
            state = gather([state, made.accounts.tallies[-1], parked], f"{name}/Wait")
            accounts = scored.accounts
        ended = run_step(spread(state, "Collect", draws.endings), "Load", each(lambda end: end()))
        return advance(accounts, ended, planned_schema(scored))


class _Draws:
    def __init__(self, generator: Generator, encode: PromptSettings, target: int) -> None:
        self._generate, self._encode, self._target = generator.settings, encode, target
        self._task = max(_TASK, generator.first_slice)
        self.encode = partial(generator.encoded, how=encode)

    def tasks(self, state: Tally, number: int) -> list[pa.RecordBatch | Outcome]:
        rounds.check_metric(state)
        done = rounds.rounds_so_far(state, self._generate.num_generations)
        wanted = rounds.next_size(done, self._target, number == self._generate.max_rounds)
        draw = sampling.Draw(wanted, self._encode.max_resample_rounds)
        valid, records = [], Outcome()
        for span in _untried(state) if wanted else ():
            for outcome in draw.take(span.load_sorted(), self.encode):
                valid.append(outcome.kept)
                records = Outcome().after(outcome).after(records)
            if not draw.room:
                break
        if not draw.tried and number > 1:
            return []
        # Even with no prompts, one batch has to carry the columns to the output.
        valid = valid or [self.encode(Spilled(state, _PROMPTS).span(1, 0).load_sorted()).kept]
        drawn = pa.concat_batches(valid)
        parts = np.array_split(np.arange(drawn.num_rows), drawn.num_rows // self._task + 1)
        MONITOR.expect(ACTIVITY, round(MONITOR.done[ACTIVITY]) + len(parts))
        return [
            *map(drawn.take, parts),
            rounds.note_draw(number, draw.valid, draw.last).after(records),
        ]

    def endings(self, state: Tally) -> Iterator[Callable[[], Outcome]]:
        done = rounds.rounds_so_far(state, self._generate.num_generations)
        yield partial(Outcome, tally=Tally(facts={(rounds.ROUND, one) for one in done}))
        for (span,) in buckets([Spilled(state, _SCORED)]):
            yield partial(_load, span)
        for span in _untried(state):
            yield partial(_count_unused, span)


def _untried(state: Tally) -> list[Span]:
    parked, first = Spilled(state, _PROMPTS), rounds.first_untried(state)
    spans = (span for (span,) in buckets([parked]) if span.high >= first)
    return [parked.span(max(first, span.low), span.high) for span in spans]


def _load(span: Span) -> Outcome:
    return Outcome(span.load_sorted())


def _count_unused(span: Span) -> Outcome:
    return Outcome(rejected=sampling.not_needed(span.load_unsorted()).rejected)
