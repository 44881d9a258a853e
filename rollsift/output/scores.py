"""Writes scores/ where the rollouts are kept or dropped, so that its rows are never moved.

Each bundle writes drafts under names of its own. Only those of a bundle that the runner counts
reach the commit, so a retry adds no row.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift import machine
from rollsift.data import columns, ledger, positions, schemas, sizes
from rollsift.data.ledger import Outcome
from rollsift.data.sorting import order_by
from rollsift.data.statistics import Statistic, Statistics
from rollsift.groups import score_rows
from rollsift.groups.passing import has_pass_rate
from rollsift.groups.score_rows import OUTCOME, PASSED
from rollsift.output.folder import SCORES, OutputFolder, shard_path
from rollsift.storage.paths import StoragePath

_FILE, _TEXT_FILE = 16 * sizes.MB, 2 * sizes.MB  # held in memory until it is written
_SMALL, _ONLY_DRAFT = 2 * sizes.MB, "drafts/whole"
# Each column gets the encoding that is the quickest to write, unless that takes much more room.
_PACKED = (ledger.SOURCE_ROW, columns.RESPONSE_LENGTH, score_rows.RESPONSE_BYTES)
_UNCOMPRESSED = (columns.ROLLOUT_ID, columns.GROUP_ID, score_rows.RESPONSE_DIGEST, *_PACKED)
_REPEATED = (columns.GROUP_ID, ledger.SOURCE_FILE, OUTCOME, "prompt_id", "data_source")


class Draft(NamedTuple):
    """A file in the folder where the run works. They sort by their first rows."""

    first: tuple[int, int]
    name: str
    rows: int
    bytes: int
    columns: tuple[str, ...]


_SCORES = Statistic[set[Draft]]("drafts of scores/", set)
_TEXTS = Statistic[set[Draft]]("files of text for the report to quote", set)
_HAS_PASSES = Statistic("rows of scores/ that say whether they passed", int)


class ScoreWriter:
    """Takes one bundle's kept rows, or its ledger, and writes those that have scores.

    It also sets aside the text that the report may quote. `paths` are the input files, by rank.
    """

    def __init__(self, work: StoragePath, paths: Sequence[str], quoted_share: float) -> None:
        self._paths, self._share = pa.array(paths, pa.string()), quoted_share
        self._statistics = Statistics()
        self._scores = _Drafts(work, _SCORES, self._statistics)
        self._texts = _Drafts(work, _TEXTS, self._statistics)

    def add(self, batch: pa.RecordBatch) -> Iterator[Outcome]:
        if score_rows.FACTS in batch.schema.names:
            self._write(batch, batch[ledger.REASON][0].as_py())
        elif batch.num_rows and score_rows.is_scored(batch.schema):
            kept = {name: batch[name] for name in (columns.POSITION, columns.ITEM)}
            for name in (columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE):
                kept[name] = columns.ours(batch, name)
            kept |= score_rows.describe(batch, None, self._share)
            self._write(pa.record_batch(kept), ledger.KEPT)
        return iter(())

    def flush(self) -> Iterator[Outcome]:
        self._scores.finish()
        self._texts.finish()
        yield Outcome(statistics=self._statistics)

    def close(self) -> None:
        pass

    def _write(self, batch: pa.RecordBatch, outcome: str) -> None:
        first = batch[columns.POSITION][0].as_py(), batch[columns.ITEM][0].as_py()
        file, row = positions.file_and_row(batch[columns.POSITION].to_numpy())
        unknown = file >= len(self._paths) if file.max() >= len(self._paths) else None
        facts = pa.RecordBatch.from_struct_array(batch[score_rows.FACTS])
        made = {
            columns.ROLLOUT_ID: positions.rollout_ids(batch),
            columns.GROUP_ID: _in_runs(schemas.widen(batch[columns.GROUP_ID], pa.string())),
            ledger.SOURCE_FILE: _encoded(pa.array(file, mask=unknown), self._paths),
            ledger.SOURCE_ROW: pa.array(row, mask=unknown),
            OUTCOME: _encoded(np.zeros(len(row), np.int32), pa.array([outcome])),
            **{n: score_rows.finite(batch[n]) for n in (columns.REWARD, columns.ADVANTAGE)},
            **dict(zip(facts.schema.names, facts.columns, strict=True)),
        }
        self._scores.add(pa.record_batch(made), first)
        self._statistics.add(_HAS_PASSES, len(row) - facts[PASSED].null_count)
        if score_rows.TEXT in batch.schema.names and self._texts.bytes < sizes.QUOTABLE * 2:
            texts = pa.RecordBatch.from_struct_array(batch[score_rows.TEXT].drop_null())
            self._texts.add(texts, first)


def _encoded(indexes: Any, values: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(pc.cast(indexes, pa.int32()), values, safe=False)


def _in_runs(texts: pa.Array) -> pa.Array:
    """Makes a dictionary of texts whose copies are adjacent, without hashing them."""
    is_new = columns.run_starts(texts)
    return _encoded(is_new.cumsum(dtype=np.int32) - 1, texts.filter(is_new))


def _parquet_writer(sink: Any, first: pa.RecordBatch) -> pq.ParquetWriter:
    """Opens a file for batches like the `first`, which shows which scores have few values."""
    schema, head = first.schema, first[:1024]
    floats = (field.name for field in schema if field.type == pa.float64())
    levelled = [name for name in floats if 2 * len(head[name].unique()) < len(head)]
    return pq.ParquetWriter(
        sink,
        schema,
        compression={name: "none" if name in _UNCOMPRESSED else "snappy" for name in schema.names},
        write_page_checksum=True,
        use_dictionary=[*_REPEATED, score_rows.STEP, *levelled],
        column_encoding=dict.fromkeys(_PACKED, "DELTA_BINARY_PACKED"),
        dictionary_pagesize_limit=_FILE,
        write_statistics=[score_rows.STEP, score_rows.FAILED],
        store_schema=False,  # so that readers get plain text, and no dictionaries
    )


def _stream_writer(sink: Any, first: pa.RecordBatch) -> pa.RecordBatchStreamWriter:
    return pa.ipc.new_stream(sink, first.schema)


class _Drafts:
    """Fills one file after another, and notes each in the statistics once it is written."""

    def __init__(self, work: StoragePath, noted: Statistic[set[Draft]], into: Statistics) -> None:
        self._work, self._noted, self._into = work, noted, into
        self._open = _parquet_writer if noted is _SCORES else _stream_writer
        self._most = _FILE if noted is _SCORES else _TEXT_FILE
        self._writer: Any = None
        self._sink: Any = None
        self._schema = pa.schema([])
        self.bytes = 0

    def add(self, batch: pa.RecordBatch, first: tuple[int, int]) -> None:
        if not batch.num_rows:
            return
        if self._writer and not batch.schema.equals(self._schema, check_metadata=True):
            self.finish()
        if not self._writer:
            self._sink, self._schema = pa.BufferOutputStream(), batch.schema
            self._writer, self._first, self._rows = self._open(self._sink, batch), first, 0
        self._writer.write_batch(batch)
        self._rows += batch.num_rows
        if self._sink.tell() >= self._most:
            self.finish()

    def finish(self) -> None:
        if self._writer:
            self._writer.close()
            content, name = self._sink.getvalue(), f"drafts/{uuid.uuid4().hex}"
            self._writer = self._sink = None
            with (self._work / name).create() as file:
                file.write(memoryview(content))
            draft = Draft(self._first, name, self._rows, content.size, tuple(self._schema.names))
            self._into.add(self._noted, {draft})
            self.bytes += content.size


def settle_scores(folder: OutputFolder, statistics: Statistics) -> dict[str, Draft]:
    """Returns the drafts by their paths in the output: at least one, all with the same columns.

    Those of a small run become one file, in the order of the input. Another is written again only
    if it lacks a score that others have, or marks passes in a run that has no pass rate after all.
    """
    drafts = sorted(statistics[_SCORES])
    widest = max((draft.columns for draft in drafts), key=len, default=score_rows.SCORES.names)
    names = (*widest, *sorted({n for draft in drafts for n in draft.columns}.difference(widest)))
    types: Mapping[str, pa.DataType] = {field.name: field.type for field in score_rows.SCORES}
    schema = pa.schema((name, types.get(name, pa.float64())) for name in names)
    forgets_passes = statistics[_HAS_PASSES] and not has_pass_rate(statistics)

    def rewrite(name: str, sources: list[Draft]) -> None:
        places = [folder.work / draft.name for draft in sources]
        if not all(map(StoragePath.exists, places)):  # an earlier try of the commit has moved them
            return
        files = (pq.ParquetFile(pa.BufferReader(place.read())) for place in places)
        found = (batch for file in files for batch in file.iter_batches(use_threads=False))
        found = (columns.without(batch, PASSED) if forgets_passes else batch for batch in found)
        found = (schemas.conform(batch, schema) for batch in found)
        if name == _ONLY_DRAFT:
            first = _in_input_order(columns.one_batch(pa.Table.from_batches(found, schema)))
        else:  # a batch at a time, since a draft is several times as large in memory
            first = next(found)
        with (folder.work / name).create() as file, _parquet_writer(file, first) as writer:
            for batch in chain([first], found):
                writer.write_batch(batch, row_group_size=1 << 17)

    if (size := sum(draft.bytes for draft in drafts)) <= _SMALL:
        rewrite(_ONLY_DRAFT, drafts)
        drafts = [Draft((0, 0), _ONLY_DRAFT, sum(draft.rows for draft in drafts), size, names)]
    else:
        unfit = [draft for draft in drafts if forgets_passes or draft.columns != names]
        with ThreadPoolExecutor(min(4, machine.cores())) as threads:
            list(threads.map(lambda draft: rewrite(draft.name, [draft]), unfit))
    return {shard_path(SCORES, number, "parquet"): draft for number, draft in enumerate(drafts)}


def _in_input_order(batch: pa.RecordBatch) -> pa.RecordBatch:
    ids = batch[columns.ROLLOUT_ID]
    return batch.take(order_by(*positions.of_rollout_ids(ids)))


def texts_set_aside(folder: OutputFolder, statistics: Statistics) -> list[StoragePath]:
    """Returns the files of text for the report, as far as they fit its limit."""
    drafts = sorted(statistics[_TEXTS])
    fit = np.cumsum([0, *(draft.bytes for draft in drafts)])[:-1] < 2 * sizes.QUOTABLE
    return [folder.work / draft.name for draft in drafts[: int(fit.sum())]]
