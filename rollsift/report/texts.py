"""The text of the rollouts that the report may quote: all of a small input, or a sample."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rollsift.data import columns, keys, positions, sizes
from rollsift.data.positions import Numbering
from rollsift.readers.fetching import Rereader
from rollsift.readers.ranges import FileRange
from rollsift.report.tables import Tables, texts
from rollsift.storage.paths import StoragePath

_NEEDED = (
    "rollout_id, group_id, step, data_source, outcome, passed, response_bytes, "
    "COLUMNS('^reward|^advantage')"
)
_NEAR = 12  # bits of a row's number
_WINDOWS = 16  # a large input is sampled in pieces of this share of `sizes.QUOTABLE`


class Texts(ABC):
    """Where the text of some scored rollouts can be had cheaply."""

    is_sample = False  # some text is not here; known once `select` has been called

    @abstractmethod
    def select(self, tables: Tables, name: str) -> None:
        """Makes a table or a view of this name, of the scored rollouts whose text is here."""

    @abstractmethod
    def _near(self, ids: pa.Array) -> Iterator[pa.RecordBatch]:
        """Yields these rollouts, and perhaps others."""

    def rows(self, ids: pa.Array) -> Iterator[pa.RecordBatch]:
        """Yields the rollouts of these ids, in any order."""
        if not len(ids):
            return
        # Arrow's `is_in` would hash all the ids anew for each batch.
        wanted = np.sort(_keys_of(*positions.of_rollout_ids(ids)))
        for batch in self._near(ids):
            own = _keys_of(batch[columns.POSITION].to_numpy(), batch[columns.ITEM].to_numpy())
            yield batch.filter(wanted.take(wanted.searchsorted(own), mode="clip") == own)


def _keys_of(places: np.ndarray, items: np.ndarray) -> np.ndarray:
    return keys.mix(places) + items.astype(np.uint64)


class SetAside(Texts):
    """Text that was present when scores/ was written, and that the writer kept in these files."""

    def __init__(self, files: Sequence[StoragePath] = ()) -> None:
        self._files, self._batches = files, list[pa.RecordBatch]()

    def select(self, tables: Tables, name: str) -> None:
        contents = (file.view(0, file.fs.size(file.path)) for file in self._files)
        self._batches = [batch for content in contents for batch in pa.ipc.open_stream(content)]
        held = sum(map(len, self._batches))
        self.is_sample = any(n > held for (n,) in tables.rows("SELECT count(*) FROM scores"))
        if not self.is_sample:
            tables.rows(f"CREATE VIEW {name} AS FROM all_scored")
            return
        ids = pa.concat_arrays(
            [pa.array([], pa.string()), *map(positions.rollout_ids, self._batches)]
        )
        tables.rows(
            f"CREATE TABLE {name} AS SELECT {_NEEDED} FROM all_scored "
            "WHERE rollout_id IN (FROM ids)",
            ids=texts(ids),
        )

    def _near(self, ids: pa.Array) -> Iterator[pa.RecordBatch]:
        return iter(self._batches)


class InFiles(Texts):
    """Deferred text. Of a large input, only the heads of a few ranges are read again."""

    def __init__(self, ranges: Sequence[FileRange], numbering: Numbering) -> None:
        self._windows = [(part, *numbering.ends_of(part.number)) for part in ranges]
        weights = [part.unpacked_size for part in ranges]
        self.is_sample = sum(weights) > sizes.QUOTABLE
        if self.is_sample:
            most = sizes.QUOTABLE / _WINDOWS
            stride = math.ceil(sum(min(weight, most) for weight in weights) / (sizes.QUOTABLE / 2))
            spread = list(zip(self._windows, weights, strict=True))[stride // 2 :: stride]
            self._windows = [
                (part, before, before + math.ceil((last - before) * most / max(weight, most)))
                for (part, before, last), weight in spread
            ]

    def select(self, tables: Tables, name: str) -> None:
        if not self.is_sample:
            tables.rows(f"CREATE VIEW {name} AS FROM all_scored")
            return
        parts, *ends = zip(*self._windows, strict=True)
        before, last = (positions.file_and_row(np.array(end, np.uint64))[1] for end in ends)
        files = [str(part.reader.file) for part in parts]
        # DuckDB tests this as it scans, and then decodes the other columns of few rows.
        spans = zip(before.tolist(), last.tolist(), strict=True)
        near = {n for low, high in spans for n in range(low >> _NEAR, (high >> _NEAR) + 1)}
        scanned = f"FROM all_scored WHERE source_row >> {_NEAR} IN ({', '.join(map(str, near))})"
        tables.rows(
            f"CREATE TABLE {name} AS SELECT {_NEEDED} FROM ({scanned}) SEMI JOIN windows "
            "ON source_file = file AND source_row > low AND source_row <= high",
            windows=pa.table({"file": files, "low": before, "high": last}),
        )

    def _near(self, ids: pa.Array) -> Iterator[pa.RecordBatch]:
        wanted = np.unique(positions.of_rollout_ids(ids)[0])
        for part, before, last in self._windows:
            if len(due := wanted[(wanted > before) & (wanted <= last)]):
                with part.reader.file.unchanged():
                    yield from Rereader(part, before).rollouts(due)
