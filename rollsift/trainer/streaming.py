"""Streams a source epoch by epoch to one rank and loader worker, from any saved position."""

import pickle
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count, groupby
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from rollsift.data import as_written, ledger
from rollsift.data.reasons import Reason
from rollsift.errors import UserError
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange
from rollsift.settings.flags import check
from rollsift.trainer import dealing, resuming, runs
from rollsift.trainer.dealing import Units, WorkerInfo
from rollsift.trainer.reading import read_in_order
from rollsift.trainer.resuming import Loaded, Offset, Offsets, Position

KEPT = "kept"
_COUNTED = (KEPT, *Reason)


class StreamingDataset(IterableDataset[Any]):
    """What both datasets share: epochs, the shuffle, each rank's batches, and resuming."""

    _unit: str

    def __init__(
        self,
        plan: SourcePlan,
        size: int,
        buffer: int | None,
        seed: int,
        endless: bool,
        rank: int | None,
        world_size: int | None,
        split: str,
        repeats: int = 1,
    ) -> None:
        whole = isinstance(size, Integral) and size >= 1
        check(whole, f"a batch holds a whole number of {self._unit}s, at least 1, not {size!r}")
        whole = isinstance(repeats, Integral) and repeats >= 1
        check(whole, f"repeats is a whole number, at least 1, not {repeats!r}")
        check(buffer is None or buffer >= 0, f"shuffle_buffer must be at least 0, not {buffer}")
        check((rank is None) == (world_size is None), "give both rank and world_size, or neither")
        self._given = None if rank is None or world_size is None else (rank, world_size)
        if self._given:
            check(rank in range(self._given[1]), f"there is no rank {rank} among {world_size}")
            dealing.units_per_step(size, self._given[1], repeats)
        self._inherited = (0, 1)
        self._side = runs.Side(plan, split)
        for text in sorted(plan.warnings):
            warnings.warn(text, stacklevel=3)
        self._plan, self._size, self._buffer = plan, int(size), buffer
        self._seed, self._endless, self._repeats = int(seed), endless, int(repeats)
        self._settings = resuming.describe(
            plan,
            **{f"{self._unit}s per batch": self._size},
            repeats=self._repeats,
            shuffle=buffer is not None,
            shuffle_buffer=buffer,
            seed=None if buffer is None else self._seed,
            endless=endless,
            split=split,
        )
        self._position: Position | None = None
        self._loaded: Loaded | None = None
        # Shared, because a loader's workers are other processes and may outlive an epoch.
        self._epoch = torch.zeros(1, dtype=torch.int64, device="cpu").share_memory_()
        self._counts = torch.zeros(len(_COUNTED), dtype=torch.int64, device="cpu").share_memory_()
        self._in_workers = torch.zeros(1, dtype=torch.bool, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. Every rank must give the same number."""
        check(epoch >= 0, f"an epoch is at least 0, not {epoch}")
        self._epoch[0] = epoch

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the latest batch, as a few plain values.

        It is the same on every rank. With loader workers, ask torchdata's `StatefulDataLoader`.
        """
        check(
            get_worker_info() is not None or not self._in_workers,
            "a loader's workers read this dataset, and only they know its position. Use "
            "torchdata's StatefulDataLoader, and save the loader's state_dict()",
        )
        return resuming.to_state(self._described(), int(self._epoch), self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass finish the saved epoch, without reading what came before.

        If `set_epoch` chooses a later epoch, that pass then goes on to it. A state of other files
        or settings is refused.
        """
        epoch, position = resuming.from_state(state, self._described())
        self._position = position and position.of_worker(self._worker_info())
        self._loaded = Loaded(self._position) if self._position else None
        # A StatefulDataLoader loads its state only after the loop's call of set_epoch.
        self._epoch[0] = max(epoch, int(self._epoch))
        self._in_workers[0] = get_worker_info() is not None

    def __iter__(self) -> Iterator[Any]:
        worker_info, epoch = self._worker_info(), int(self._epoch)
        self._in_workers[0] = in_worker = get_worker_info() is not None
        # An object store's client does not survive a fork, and a copy opens its own.
        plan = pickle.loads(pickle.dumps(self._plan)) if in_worker else self._plan
        loaded = self._loaded.take(worker_info) if self._loaded else None
        self._position = start = (loaded or Position(Offset(epoch))).of_worker(worker_info)
        dealer = dealing.Dealer(self._size, self._repeats, worker_info, self._unit, start.steps)
        return self._batches(plan, worker_info, dealer, start, epoch)

    def _batches(
        self,
        plan: SourcePlan,
        worker_info: WorkerInfo,
        dealer: dealing.Dealer,
        start: Position,
        epoch: int,
    ) -> Iterator[Any]:
        # Each list of epochs is dealt as one stream, whose last batches share what is left.
        streams: list[Iterable[Offset]] = [[start.offset]]
        if self._endless:
            streams = [chain([start.offset], map(Offset, count(start.offset.epoch + 1)))]
        elif epoch > start.offset.epoch:
            streams.append([Offset(epoch)])
        offsets = Offsets(start.units)
        for epochs in streams:
            stream = chain.from_iterable(
                self._one_epoch(plan, first, worker_info) for first in epochs
            )
            for batch in dealer.deal(offsets.follow(stream)):
                offset, units = offsets.before(dealer.start)
                self._position = start._replace(offset=offset, units=units, steps=dealer.steps)
                yield self._rows(batch)

    def _described(self) -> dict[str, str]:
        return self._settings | {"world_size": str(self._rank()[1])}

    def _worker_info(self) -> WorkerInfo:
        worker = get_worker_info()
        return WorkerInfo(*self._rank(), *((worker.id, worker.num_workers) if worker else (0, 1)))

    def __getstate__(self) -> dict[str, Any]:
        """Pickles the rank too, since a spawned worker has no process group to ask."""
        return self.__dict__ | {"_inherited": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for shared in (self._epoch, self._counts, self._in_workers):
            shared.share_memory_()
        if self._loaded:
            self._loaded.taken.share_memory_()

    def _rank(self) -> tuple[int, int]:
        if not self._given and dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return self._given or self._inherited

    def _one_epoch(
        self, plan: SourcePlan, start: Offset, worker_info: WorkerInfo
    ) -> Iterator[tuple[Offset, Units]]:
        """Yields the epoch's units from `start` on, in their final order, with their offsets."""
        pieces, seed = self._pieces(plan.ranges), [self._seed % 2**64, start.epoch]
        if self._buffer is not None:
            pieces = [pieces[n] for n in np.random.default_rng(seed).permutation(len(pieces))]
        parts = list(chain.from_iterable(pieces))[start.range :]
        begun: deque[Offset] = deque()
        by_file = groupby(
            self._kept(plan, parts, start, worker_info, begun), lambda found: found[0]
        )
        stream: Iterable[Units] = chain.from_iterable(
            self._units(batch for _, batch in batches) for _, batches in by_file
        )
        if self._buffer:
            stream = dealing.shuffled(stream, self._buffer, seed, start.unit)
        row, unit = start.row, start.unit
        for units in filter(len, stream):
            while len(begun) > 1 and begun[1].row <= row:
                begun.popleft()
            yield begun[0]._replace(row=row, unit=unit), units
            row, unit = row + units.rows.num_rows, unit + len(units)

    def _kept(
        self,
        plan: SourcePlan,
        parts: list[FileRange],
        start: Offset,
        worker_info: WorkerInfo,
        begun: deque[Offset],
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Yields the kept rows with their file's rank, and notes in `begun` where ranges start."""
        counts = dict.fromkeys(_COUNTED, 0) | dict(start.counts)
        by_range = groupby(read_in_order(parts), lambda found: found[0].number)
        for number, (_, outcomes) in enumerate(by_range, start.range):
            before = tuple((str(name), n) for name, n in counts.items() if n)
            begun.append(Offset(start.epoch, number, before, counts[KEPT]))
            for part, outcome in outcomes:
                for rejected in outcome.rejected:
                    reason = rejected[ledger.REASON][0].as_py()
                    if not counts[reason]:
                        detail = rejected[ledger.DETAIL][0].as_py()
                        self._note(str(plan.files[part.rank]), reason, detail, worker_info)
                    counts[reason] += rejected.num_rows
                kept = outcome.kept
                if kept and not (is_wanted := self._side.has(kept, part.rank)).all():
                    counts[Reason.FILTERED_OUT] += int((~is_wanted).sum())
                    kept = kept.filter(is_wanted)
                rows = kept.num_rows if kept is not None else 0
                dealt = max(start.row - counts[KEPT], 0)
                counts[KEPT] += rows
                if not worker_info.worker:
                    self._counts.numpy()[:] = list(counts.values())
                if rows > dealt:
                    yield part.rank, as_written.shown(kept.slice(dealt))
        if not counts[KEPT]:
            lost = ", ".join(f"{n:,} {reason}" for reason, n in counts.items() if n)
            others = f" and {len(plan.files) - 1:,} more files" * (len(plan.files) > 1)
            raise UserError(
                f"there is no {self._unit} to train on in {plan.files[0]}{others}"
                + (f". Rejected: {lost}" if lost else "")
            )

    def _rows(self, batch: pa.Table) -> Any:
        return [row for part in batch.to_batches() for row in as_written.to_rows(part)]

    def _pieces(self, ranges: list[FileRange]) -> list[list[FileRange]]:
        """Returns the sets of ranges that can be read in any order."""
        raise NotImplementedError

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        raise NotImplementedError

    def _note(self, file: str, reason: str, detail: str | None, worker_info: WorkerInfo) -> None:
        """Sees the first row of an epoch that is rejected for each reason."""
        raise NotImplementedError
