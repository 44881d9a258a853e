"""Gets rollouts from the cache, or else from a backend, whose slots it keeps busy."""

import heapq
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import pyarrow as pa

from rollsift.cache import fingerprints
from rollsift.cache.costs import Cost
from rollsift.cache.folder import Cache
from rollsift.curation.prompts import prompts_and_tools
from rollsift.curation.sampling import draw_order
from rollsift.data import columns, keys
from rollsift.data.messages import without_nulls
from rollsift.generation.backend import Backend, Request, Samples
from rollsift.generation.chat_server import ChatServer, counted
from rollsift.generation.saved_rollouts import saved_rollouts
from rollsift.run_state import RunState
from rollsift.settings.prompts import GenerateSettings


@dataclass(eq=False)
class Call:
    """Requests that take one slot of the backend, and what has come of them so far."""

    requests: list[Request]
    future: Future[None] = field(default_factory=Future)
    made: Samples = field(default_factory=dict)
    began: float = 0.0
    ended: float = 0.0


@dataclass(eq=False)
class Order:
    """The rollouts of some prompts: those that were saved, and the calls for the others."""

    prompts: list[int]  # their keys, by which the samples know them
    wanted: Sequence[range]  # of each, by their places in its group
    saved: Samples
    calls: list[Call]
    reused: Cost = field(default_factory=Cost)

    def __len__(self) -> int:
        return len(self.saved) + sum(len(call.made) for call in self.calls)

    def samples(self) -> Samples:
        """Returns the rollouts by their prompts' rows, once every call is done."""
        every = self.saved | {key: s for call in self.calls for key, s in call.made.items()}
        return {
            (row, item): every[prompt, item]
            for row, prompt in enumerate(self.prompts)
            for item in self.wanted[row]
        }


class Sampler:
    """A process's backend and its waiting calls.

    The earliest wave goes first, so that no prompt is left to end alone. Then the draw decides.
    """

    def __init__(self, settings: GenerateSettings, run: RunState, cache: Cache | None) -> None:
        self._settings, self._run = settings, run
        self._backend: Backend
        if settings.is_server:
            self._backend = ChatServer(settings, run.check)
        else:
            from rollsift.generation.local_model import LocalModels

            self._backend = LocalModels(settings, run.check)
        self.slots, self.left_out = self._backend.slots, self._backend.left_out
        self.saved = saved_rollouts(settings, run, cache, self._backend) if cache else None
        # While one thread reads a server's reply, another has the next request ready.
        self._threads = ThreadPoolExecutor(
            self.slots * (1 + settings.is_server), "rollsift-generate"
        )
        self._waiting: list[tuple[tuple[int, int], int, Call]] = []
        self._numbers, self._lock = count(), threading.Lock()
        self._ahead: dict[int, Call] = {}

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def order(
        self, batch: pa.RecordBatch, wanted: Sequence[range] | None = None, ahead: bool = False
    ) -> Order:
        """Orders each prompt's `wanted` rollouts, or else all, and returns at once.

        Calls made `ahead` go to the next order of their prompts.
        """
        settings = self._settings
        wanted = wanted or [range(settings.num_generations)] * batch.num_rows
        prompts, tools = prompts_and_tools(batch, not settings.raw_prompts)
        ids: list[list[int] | None] = [None] * batch.num_rows
        is_cut = columns.to_mask(columns.optional(batch, columns.TRUNCATED).cast(pa.bool_()))
        for row in np.flatnonzero(is_cut | (not settings.is_server)).tolist():
            ids[row] = batch[columns.PROMPT_IDS][row].as_py()
        copies = [copy or 0 for copy in columns.optional(batch, columns.COPY).to_pylist()]
        asked = without_nulls(list(map(list, zip(prompts, ids, tools, copies, strict=True))))
        halves = fingerprints.digests(asked)
        order = Order([high << 64 | low for high, low in halves.tolist()], wanted, {}, [])
        if self.saved:
            saved, order.reused = self.saved.recall(batch, order.prompts, wanted, self.slots)
            order.saved = {key: counted(sample, settings) for key, sample in saved.items()}

        of_prompt = keys.mix(keys.of_seed(settings.seed) + halves[:, 0])
        items = np.arange(settings.num_generations, dtype=np.uint64)
        # vLLM and llama.cpp count on from a request's seed for its further choices. So these make
        # a rollout the same however its group is divided into requests.
        first = keys.mix(of_prompt)[:, None]
        seeds = first + items if settings.is_server else keys.mix(of_prompt[:, None] + items)
        new, places = [], draw_order(batch).tolist()
        for row, (key, of_row) in enumerate(zip(order.prompts, seeds.tolist(), strict=True)):
            if call := self._ahead.pop(key, None):
                order.calls.append(call)
            elif lacking := {i: of_row[i] for i in wanted[row] if (key, i) not in order.saved}:
                request = Request(key, ids[row] or prompts[row], tools[row], lacking)
                new.append(((wanted[row].start, places[row]), request))
        for some in [[each] for each in new] if settings.is_server else filter(None, [new]):
            order.calls.append(self._submit(some[0][0], [request for _, request in some]))
        if ahead:
            self._ahead |= {call.requests[0].row: call for call in order.calls}
        return order

    def _submit(self, place: tuple[int, int], requests: list[Request]) -> Call:
        with self._lock:
            heapq.heappush(self._waiting, (place, next(self._numbers), call := Call(requests)))
        self._run.check()
        self._threads.submit(self._make_the_first)
        return call

    def _make_the_first(self) -> None:
        with self._lock:
            *_, call = heapq.heappop(self._waiting)
        if not call.future.set_running_or_notify_cancel():
            return
        call.began = call.ended = time.time()
        try:
            for made in self._backend.generate(call.requests):
                before, call.ended = call.ended, time.time()
                if self.saved:
                    self.saved.add(made, call.ended - before)
                call.made |= made
                self._run.check()
        except BaseException as error:
            call.future.set_exception(error)
        else:
            call.future.set_result(None)
