"""Streams of prompts, and of groups of rollouts, for a torch DataLoader."""

import pickle
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, count, groupby
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from torch.utils.data import IterableDataset, get_worker_info

from rollsift.data import arrow_types, as_written, columns, keys, ledger, tensors
from rollsift.data.chat import as_user_turns
from rollsift.data.conversion import to_python
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange
from rollsift.readers.sources import list_files
from rollsift.settings.flags import check
from rollsift.settings.read import Paths, ReadSettings
from rollsift.trainer import dealing, runs
from rollsift.trainer.dealing import Seat, Units
from rollsift.trainer.reading import read_in_order

_KEPT = "kept"
_COUNTED = (_KEPT, *Reason)
GROUP = "group"


class _Dataset(IterableDataset[Any]):
    """What both datasets share: epochs, the shuffle, and each rank's batches."""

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
    ) -> None:
        whole = isinstance(size, Integral) and size >= 1
        check(whole, f"a batch holds a whole number of {self._unit}s, at least 1, not {size!r}")
        check(buffer is None or buffer >= 0, f"shuffle_buffer must be at least 0, not {buffer}")
        check((rank is None) == (world_size is None), "give both rank and world_size, or neither")
        self._given = None if rank is None or world_size is None else (rank, world_size)
        if self._given:
            check(rank in range(self._given[1]), f"there is no rank {rank} among {world_size}")
        self._inherited = (0, 1)
        self._side = runs.Side(plan, split)
        for text in sorted(plan.warnings):
            warnings.warn(text, stacklevel=3)
        self._plan, self._size, self._buffer = plan, size, buffer
        self._seed, self._endless = seed, endless
        # Shared, because a loader's workers are other processes and may outlive an epoch.
        self._epoch = torch.zeros(1, dtype=torch.int64, device="cpu").share_memory_()
        self._counts = torch.zeros(len(_COUNTED), dtype=torch.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass. Every rank must give the same number."""
        check(epoch >= 0, f"an epoch is at least 0, not {epoch}")
        self._epoch[0] = epoch

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        seat = Seat(*self._rank(), *((worker.id, worker.num_workers) if worker else (0, 1)))
        # An object store's client does not survive a fork, and a copy opens its own.
        plan = pickle.loads(pickle.dumps(self._plan)) if worker else self._plan
        first = int(self._epoch)
        epochs = count(first) if self._endless else [first]
        stream = chain.from_iterable(self._one_epoch(plan, epoch, seat) for epoch in epochs)
        return map(self._rows, dealing.deal(stream, self._size, seat, self._unit))

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group to ask."""
        return self.__dict__ | {"_inherited": self._rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()
        self._counts.share_memory_()

    def _rank(self) -> tuple[int, int]:
        if not self._given and dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return self._given or self._inherited

    def _one_epoch(self, plan: SourcePlan, epoch: int, seat: Seat) -> Iterator[Units]:
        pieces, counts = self._pieces(plan.ranges), dict.fromkeys(_COUNTED, 0)
        rng = np.random.default_rng([self._seed % 2**64, epoch])
        if self._buffer is not None:
            pieces = [pieces[index] for index in rng.permutation(len(pieces))]

        def kept(outcomes: Iterable[tuple[int, Outcome]]) -> Iterator[pa.RecordBatch]:
            for file, outcome in outcomes:
                for rejected in outcome.rejected:
                    reason = rejected[ledger.REASON][0].as_py()
                    if not counts[reason]:
                        detail = rejected[ledger.DETAIL][0].as_py()
                        self._note(str(plan.files[file]), reason, detail, seat)
                    counts[reason] += rejected.num_rows
                if outcome.kept and not (is_wanted := self._side.has(outcome.kept, file)).all():
                    counts[Reason.FILTERED_OUT] += int((~is_wanted).sum())
                    outcome.kept = outcome.kept.filter(is_wanted)
                rows = outcome.kept.num_rows if outcome.kept is not None else 0
                counts[_KEPT] += rows
                if not seat.worker:
                    self._counts.numpy()[:] = list(counts.values())
                if rows:
                    yield as_written.shown(outcome.kept)

        by_file = groupby(read_in_order(chain.from_iterable(pieces)), lambda found: found[0])
        stream = chain.from_iterable(self._units(kept(outcomes)) for _, outcomes in by_file)
        yield from dealing.shuffled(stream, self._buffer, rng) if self._buffer else stream
        if not counts[_KEPT]:
            lost = ", ".join(f"{n:,} {reason}" for reason, n in counts.items() if n)
            others = f" and {len(plan.files) - 1:,} more files" * (len(plan.files) > 1)
            raise UserError(
                f"there is no {self._unit} to train on in {plan.files[0]}{others}"
                + (f". Rejected: {lost}" if lost else "")
            )

    def _rows(self, batch: pa.Table) -> Any:
        return [row for part in batch.to_batches() for row in as_written.to_rows(part)]

    def _pieces(self, ranges: list[FileRange]) -> list[list[FileRange]]:
        """What can be read in any order."""
        raise NotImplementedError

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        raise NotImplementedError

    def _note(self, file: str, reason: str, detail: str | None, seat: Seat) -> None:
        """Sees the first row of an epoch that is rejected for each reason."""
        raise NotImplementedError


class PromptDataset(_Dataset):
    """A torch dataset of prompts, streamed in constant memory and shared out between the ranks.

    It yields lists of rows, so load it with `batch_size=None`. In an epoch each row reaches one
    rank, and all ranks get the same number of batches.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a run's output or export.
        batch_size: prompts in one rank's batch.
        split: the side to yield, of a run with a `test_size`.
        shuffle: shuffle the parts of the files, and the rows in the buffer, anew for each epoch.
        shuffle_buffer: rows that are mixed at a time.
        seed: for the shuffle. All ranks must give the same.
        endless: go on from epoch to epoch, with every batch full.
        rank: this process's, if it is not torch.distributed's.
        world_size: likewise.
        reading: the fields of `ReadSettings`, such as `min_clarity`.

    Example:
        loader = DataLoader(PromptDataset("koala/", batch_size=64, shuffle=True), batch_size=None)
    """

    _unit = "prompt"

    def __init__(
        self,
        source: Paths,
        *,
        batch_size: int,
        split: Literal["train", "test"] = "train",
        shuffle: bool = False,
        shuffle_buffer: int = 10_000,
        seed: int = 42,
        endless: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **reading: Any,
    ) -> None:
        files = runs.prompt_files(source, split)
        plan = SourcePlan(files, Kind.PROMPT, ReadSettings(**reading), joined=False)
        for flag in (*plan.percentiles, *(bound.flag for bound in plan.response_bounds)):
            raise UserError(f"a dataset reads prompts as it goes, and so cannot apply {flag}")
        buffer = shuffle_buffer if shuffle else None
        super().__init__(plan, batch_size, buffer, seed, endless, rank, world_size, split)
        self._source = source  # a Result's temporary folder lives as long as it does

    @property
    def counts(self) -> dict[str, Any]:
        """The rows of the latest epoch so far, over all ranks, as a manifest has them."""
        kept, *lost = self._counts.tolist()
        rejected = {reason.value: n for reason, n in zip(Reason, lost, strict=True) if n}
        return {"read": kept + sum(lost), _KEPT: kept, "rejected": rejected}

    def _pieces(self, ranges: list[FileRange]) -> list[list[FileRange]]:
        return [[part] for part in ranges]

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        return (Units(pa.table(batch), np.ones(batch.num_rows, np.int64)) for batch in batches)

    def _note(self, file: str, reason: str, detail: str | None, seat: Seat) -> None:
        if reason == Reason.MALFORMED_ROW and not seat.rank and not seat.worker:
            message = f"Malformed rows are skipped. The first is in {file}: {(detail or '')[:200]}"
            warnings.warn(message, stacklevel=1)


class RolloutDataset(_Dataset):
    """A torch dataset of a run's kept rollouts, in whole groups. It yields lists of rows.

    Args:
        source: the output folder of a run, or its `Result`.
        groups_per_batch: groups in one rank's batch.
        split: the side to yield, of a run with a `test_size`.
        stack: yield a dict of columns in place of the rows. Numbers, and arrays such as latents,
            are stacked into tensors of their own types.
        shuffle: shuffle the files, and the groups in the buffer, anew for each epoch.
        shuffle_buffer: groups that are mixed at a time.
        seed: for the shuffle. All ranks must give the same.
        endless: go on from epoch to epoch, with every batch full.
        rank: this process's, if it is not torch.distributed's.
        world_size: likewise.

    Example:
        loader = DataLoader(RolloutDataset("out/run", groups_per_batch=8), batch_size=None)
    """

    _unit = "group"

    def __init__(
        self,
        source: Paths,
        *,
        groups_per_batch: int,
        split: Literal["train", "test"] = "train",
        stack: bool = False,
        shuffle: bool = False,
        shuffle_buffer: int = 256,
        seed: int = 42,
        endless: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        plan = SourcePlan(
            list_files(source, Kind.ROLLOUT), Kind.ROLLOUT, ReadSettings(), joined=False
        )
        for name in (columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE) if plan.ranges else ():
            check(
                name in plan.schema.names,
                f"{plan.files[0]} has no column {name}. RolloutDataset reads what `rollsift run` "
                "wrote; give it that --output folder",
            )
        buffer = shuffle_buffer if shuffle else None
        super().__init__(plan, groups_per_batch, buffer, seed, endless, rank, world_size, split)
        self._source = source  # a Result's temporary folder lives as long as it does
        as_chat = set(map(runs.asked_as_chat, runs.configs_of(plan)))
        check(
            len(as_chat) == 1 or not arrow_types.is_text(plan.schema.field(columns.PROMPT).type),
            "only some of these runs were generated by a server without --tokenizer, and their "
            "prompts are encoded differently. Give those a RolloutDataset of their own",
        )
        self._as_chat, self._stack = as_chat.pop(), stack

    def _rows(self, batch: pa.Table) -> Any:
        if self._stack:
            return as_columns(columns.one_batch(batch))
        rows = super()._rows(batch)
        if self._as_chat:
            asked = as_user_turns(batch[columns.PROMPT].combine_chunks())
            rows = [row | {columns.PROMPT: prompt} for row, prompt in zip(rows, asked, strict=True)]
        return rows

    def _pieces(self, ranges: list[FileRange]) -> list[list[FileRange]]:
        """A group lies in one file, and may span its ranges."""
        return [list(parts) for _, parts in groupby(ranges, lambda part: part.rank)]

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        return dealing.in_groups(batches)

    def _note(self, file: str, reason: str, detail: str | None, seat: Seat) -> None:
        cause = f"{reason}: {detail[:200]}" if detail else reason
        raise UserError(f"{file} has a row that cannot be trained on ({cause})")


def as_columns(batch: pa.RecordBatch) -> dict[str, Any]:
    """Returns a batch's columns, with the numbers in tensors. `group` numbers the groups from 0."""
    group, _ = keys.codes_of(batch[columns.GROUP_ID])
    batch = columns.put(batch, GROUP, group.astype(np.int64))
    return {name: _stacked(batch[name]) for name in columns.visible(batch.schema)}


def _stacked(values: pa.Array) -> Any:
    """Arrays of several shapes stay a list of tensors, and what is no number a list of values."""
    if (whole := tensors.stacked(values)) is not None:
        return torch.from_numpy(whole.copy())
    if pa.types.is_struct(values.type) and not values.null_count:
        return dict(zip(values.type.names, map(_stacked, values.flatten()), strict=True))
    each = [tensors.stacked(values[row : row + 1]) for row in range(len(values))]
    if all(array is None or array.ndim < 2 for array in each):
        return to_python(values)
    return [
        to_python(values[row : row + 1])[0] if array is None else torch.from_numpy(array[0].copy())
        for row, array in enumerate(each)
    ]
