"""Streams of prompts, and of groups of rollouts, for a torch DataLoader."""

import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from rollsift.data import arrow_types, columns, keys, tensors
from rollsift.data.chat import as_user_turns
from rollsift.data.conversion import to_python
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange
from rollsift.readers.sources import list_files
from rollsift.settings.flags import check
from rollsift.settings.read import Paths, ReadSettings
from rollsift.trainer import dealing, runs
from rollsift.trainer.dealing import Units, WorkerInfo
from rollsift.trainer.streaming import KEPT, StreamingDataset

GROUP = "group"


class PromptDataset(StreamingDataset):
    """A torch dataset of prompts, streamed in constant memory and shared out between the ranks.

    It yields lists of rows, so load it with `batch_size=None`. In an epoch each row reaches one
    rank, and all ranks get the same number of batches.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a run's output or export.
        batch_size: prompts in one rank's batch.
        repeats: copies of each prompt, spread over the ranks within one step, as in flow-GRPO. It
            must divide `batch_size` times `world_size`.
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
        repeats: int = 1,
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
        super().__init__(plan, batch_size, buffer, seed, endless, rank, world_size, split, repeats)
        self._source = source  # a Result's temporary folder lives as long as it does

    @property
    def counts(self) -> dict[str, Any]:
        """The rows of the latest epoch so far, over all ranks, as a manifest has them."""
        kept, *lost = self._counts.tolist()
        rejected = {reason.value: n for reason, n in zip(Reason, lost, strict=True) if n}
        return {"read": kept + sum(lost), KEPT: kept, "rejected": rejected}

    def _pieces(self, ranges: list[FileRange]) -> list[list[FileRange]]:
        return [[part] for part in ranges]

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        return (Units(pa.table(batch), np.ones(batch.num_rows, np.int64)) for batch in batches)

    def _note(self, file: str, reason: str, detail: str | None, worker_info: WorkerInfo) -> None:
        if reason == Reason.MALFORMED_ROW and not worker_info.rank and not worker_info.worker:
            message = f"Malformed rows are skipped. The first is in {file}: {(detail or '')[:200]}"
            warnings.warn(message, stacklevel=1)


class RolloutDataset(StreamingDataset):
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
        """Returns the ranges of each file together, since a group may span them."""
        return [list(parts) for _, parts in groupby(ranges, lambda part: part.rank)]

    def _units(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Units]:
        return dealing.in_groups(batches)

    def _note(self, file: str, reason: str, detail: str | None, worker_info: WorkerInfo) -> None:
        cause = f"{reason}: {detail[:200]}" if detail else reason
        raise UserError(f"{file} has a row that cannot be trained on ({cause})")


def as_columns(batch: pa.RecordBatch) -> dict[str, Any]:
    """Returns a batch's columns, with the numbers in tensors. `group` numbers the groups from 0."""
    group, _ = keys.codes_of(batch[columns.GROUP_ID])
    batch = columns.put(batch, GROUP, group.astype(np.int64))
    return {name: _stacked(batch[name]) for name in columns.visible(batch.schema)}


def _stacked(values: pa.Array) -> Any:
    """Stacks a column into one tensor.

    Arrays of several shapes stay a list of tensors, and what is no number a list of values.
    """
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
