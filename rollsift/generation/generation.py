"""Turns batches of prompts into batches of groups."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from rollsift.cache.costs import GENERATION_COSTS, Cost, Costs
from rollsift.cache.folder import Cache
from rollsift.data import fields
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Earliest, Statistics
from rollsift.generation.generator import Generator
from rollsift.generation.rollouts import BEGAN_AND_ENDED, LEFT_OUT, as_groups, record_alike
from rollsift.generation.sampler import Order, Sampler
from rollsift.run_state import RunState
from rollsift.settings.flags import check

ACTIVITY = "sampling"
# The first slices are small, so that a broken reward shows before much has been paid for.
_FIRST_SLICE, _LARGEST_SLICE = 32, 1024
_MOST_HELD = 8192  # prompts whose slices wait for a slow reply, beside those that fill the slots
_POLL = 0.05


@dataclass(eq=False)
class _Slice:
    """Some encoded prompts, the order for their rollouts, and its share of the progress."""

    encoded: Outcome
    order: Order
    step: float  # of the progress, for each rollout
    shown: int = 0


class Generation:
    """One worker's generation, which prefetches requests so that the backend stays busy.

    The prompts have settled positions, and keys that no other prompt of the run has.
    """

    def __init__(self, generator: Generator, run: RunState, cache: Cache | None = None) -> None:
        self._generator, self._run, self._cache = generator, run, cache
        self._sampler: Sampler | None = None
        self._pending: list[_Slice] = []
        self._open: set[Future[None]] = set()

    def add(self, task: pa.RecordBatch | Outcome) -> Iterator[Outcome]:
        """Orders a task's rollouts, and yields the groups that are done.

        A task is some prompts, or records to pass on.
        """
        if isinstance(task, Outcome):
            yield task
            return
        _check_no_media(task)
        generator, start, size = self._generator, 0, _FIRST_SLICE
        while not start or start < task.num_rows:
            encoded = generator.encoded(some := task[start : start + size])
            share = some.num_rows / max(1, task.num_rows)
            start, size = start + size, min(2 * size, _LARGEST_SLICE)
            if not encoded.kept.num_rows:
                yield self._without_prompts(encoded)
                continue
            rollouts = encoded.kept.num_rows * generator.settings.num_generations
            self._begin(encoded, share / rollouts)
            yield from self._until(self._has_room)

    def flush(self) -> Iterator[Outcome]:
        yield from self._until(lambda: not self._held())
        self.close()

    def close(self) -> None:
        for future in self._open:
            future.cancel()
        if self._sampler and self._sampler.saved:
            self._sampler.saved.table.save()

    def _without_prompts(self, encoded: Outcome) -> Outcome:
        return as_groups(encoded.kept, {}, self._generator.settings, None).after(encoded)

    def _begin(self, encoded: Outcome, step: float) -> None:
        self._pending.append(_Slice(encoded, self._order(encoded.kept), step))

    def _order(self, prompts: pa.RecordBatch, wanted: Sequence[range] | None = None) -> Order:
        self._sampler = self._generator.sampler(self._run, self._cache)
        order = self._sampler.order(prompts, wanted)
        self._open.update(call.future for call in order.calls)
        return order

    def _held(self) -> int:
        return sum(len(each.order.prompts) for each in self._pending)

    def _has_room(self) -> bool:
        assert self._sampler
        slots = self._sampler.slots
        return len(self._open) < 3 * slots and self._held() < _MOST_HELD + 4 * slots

    def _until(self, is_enough: Callable[[], bool]) -> Iterator[Outcome]:
        """Gives the slices that are done. Once it `is_enough`, more are ordered before the next."""
        while True:
            self._open -= (done := set(filter(Future.done, self._open)))
            self._run.check()
            for future in done:
                future.result()
            yield from self._advance()
            if is_enough():
                return
            if self._open:
                wait(islice(self._open, 1), _POLL)  # waiting for all would take each one's lock
            else:
                time.sleep(_POLL / 10)

    def _advance(self) -> Iterator[Outcome]:
        """Takes in the replies so far, and yields the slices that they complete."""
        settings = self._generator.settings
        for each in list(self._pending):
            before, each.shown = each.shown, len(each.order)
            if each.shown > before:
                self._run.advance(ACTIVITY, each.step * (each.shown - before))
            if self._open.isdisjoint(call.future for call in each.order.calls):
                self._pending.remove(each)
                prompts, samples = each.encoded.kept, each.order.samples()
                outcome = as_groups(prompts, samples, settings, self._generator.group_size)
                record_alike(outcome.statistics, samples, settings)
                yield self._with_costs(outcome, [each.order]).after(each.encoded)

    def _with_costs(self, outcome: Outcome, orders: Sequence[Order]) -> Outcome:
        assert self._sampler
        for order in orders:
            outcome.statistics.merge(_costs(order, self._sampler.slots))
        outcome.statistics.add(LEFT_OUT, self._sampler.left_out())
        if self._sampler.saved:
            outcome.statistics.merge(self._sampler.saved.table.statistics())
        return outcome


def _costs(order: Order, slots: int) -> Statistics:
    made = [sample for call in order.calls for sample in call.made.values()]
    seconds = sum(call.ended - call.began for call in order.calls) / slots
    paid = Cost(len(made), seconds, sum(sample.length or 0 for sample in made))
    statistics = Statistics().add(GENERATION_COSTS, Costs(paid, order.reused))
    if order.calls:
        ends = {True: min(c.began for c in order.calls), False: -max(c.ended for c in order.calls)}
        statistics.add(BEGAN_AND_ENDED, {key: Earliest(1, [end]) for key, end in ends.items()})
    return statistics


def _check_no_media(prompts: pa.RecordBatch) -> None:
    for name in (*fields.MEDIA, "image"):
        media = fields.lookup(prompts, name)
        check(
            media is None or pa.null() in (media.type, getattr(media.type, "value_type", None)),
            f"the prompts have a column {name}, which --generator would not show to the model. "
            "A server takes images as image_url parts of the messages. If the model needs only "
            "the text, rename the column",
        )
