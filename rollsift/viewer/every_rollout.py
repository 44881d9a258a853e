"""Goes through all of a run's rollouts, kept and dropped, in the output or else in the inputs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.dataset as ds

from rollsift.data import columns, fields
from rollsift.data.group_facts import STEP
from rollsift.data.reasons import Kind
from rollsift.errors import RunError, UserError
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import Manifest
from rollsift.viewer.inputs import InputFiles
from rollsift.viewer.query import Query, id_columns

UNREADABLE = (UserError, RunError, OSError)
_MOST_BYTES_FOR_AN_ID = 200_000_000  # of inputs, since any one word may be an id


@dataclass(frozen=True, eq=False)
class OutputPart:
    """A file of data/ or of rejects/."""

    file: ds.Fragment
    schema: pa.Schema

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Yields its rollouts, with their ids, their steps and those of these columns it has."""
        wanted = {columns.ROLLOUT_ID, *names}
        own = [f.name for f in self.schema if f.name in wanted or fields.find([f], STEP)]
        is_rollout = ds.field(columns.ROLLOUT_ID).is_valid()
        yield from self.file.to_batches(
            self.schema, own, is_rollout, batch_size=8192, batch_readahead=1, use_threads=False
        )

    def ids(self, batch: pa.RecordBatch) -> list[str]:
        return batch[columns.ROLLOUT_ID].to_pylist()


@dataclass(frozen=True, eq=False)
class InputPart:
    """A file of rollouts that the run read."""

    inputs: InputFiles
    path: str
    rank: int

    def batches(self, *names: str) -> Iterator[pa.RecordBatch]:
        """Yields its rollouts, whole. Raises one of `UNREADABLE` if the file is not as it was."""
        check(
            (file := self.inputs.open(Kind.ROLLOUT, self.path)).is_same, f"{self.path} has changed"
        )
        yield from file.scan()

    def ids(self, batch: pa.RecordBatch) -> list[str]:
        rows, items = (batch[name].to_pylist() for name in (columns.POSITION, columns.ITEM))
        return [f"{self.rank}-{row}-{item or 0}" for row, item in zip(rows, items, strict=True)]


Part = OutputPart | InputPart


class EveryRollout:
    """A run's rollouts, in parts.

    `inputs` has them all, if the run read files. `output` has them all if `is_all_in_output`.
    """

    def __init__(
        self, manifest: Manifest, inputs: InputFiles, data: ds.Dataset, rejects: ds.Dataset
    ) -> None:
        are_whole = columns.RESPONSE in rejects.schema.names
        self.is_all_in_output = are_whole or not (manifest.get("rollouts") or {}).get("rejected")
        self.output = [
            OutputPart(file, part.schema)
            for part in (data, rejects)[: 1 + are_whole]
            if columns.ROLLOUT_ID in part.schema.names
            for file in part.get_fragments()
        ]
        files = [file for file in manifest["inputs"] if file["kind"] == Kind.ROLLOUT]
        self.inputs = [InputPart(inputs, file["path"], rank) for rank, file in enumerate(files)]
        self._are_inputs_small = sum(file["bytes"] for file in files) <= _MOST_BYTES_FOR_AN_ID

    def with_own_id(self, query: Query) -> tuple[set[str], list[str]]:
        """Finds a value in the user's id columns.

        Returns the groups that have it in the output, and the rollouts that have it in the inputs.
        """
        names = {*chain.from_iterable(id_columns(part.schema) for part in self.output)}
        if self.output and not names:
            return set(), []

        def having(part: Part) -> Iterator[pa.RecordBatch]:
            for batch in part.batches(columns.GROUP_ID, *names):
                yield from (batch.filter(query.equals(batch[n])) for n in id_columns(batch.schema))

        kept = chain.from_iterable(map(having, self.output))
        groups = {id for batch in kept for id in batch[columns.GROUP_ID].drop_null().to_pylist()}
        rollouts: list[str] = []
        for part in self.inputs if self._are_inputs_small and not self.is_all_in_output else ():
            with contextlib.suppress(*UNREADABLE):
                rollouts += chain.from_iterable(map(part.ids, having(part)))
        return groups, rollouts
