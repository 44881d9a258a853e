"""Lays the spilled rows out in output files, and writes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.curation.sampling import draw_order
from rollsift.data import arrow_types, as_written, columns, ledger, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import dumps, foreign_text
from rollsift.data.ledger import Outcome
from rollsift.data.moments import Moments
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import ONLY_COUNTED
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic
from rollsift.groups.grouping import group_hashes
from rollsift.output.exports.attachments import with_features
from rollsift.output.exports.parts import Part
from rollsift.output.folder import DATA, GROUPS, REJECTS, shard_path
from rollsift.output.publishing import Publisher, survey_types
from rollsift.readers.frames import naming_json_columns
from rollsift.run_state import RunState
from rollsift.settings.output import WriteSettings
from rollsift.storage.partitions import Loads, Partition, Task
from rollsift.storage.paths import StoragePath
from rollsift.storage.spans import Span, buckets, cut
from rollsift.storage.spill import SpillIndex

KEPT_ADVANTAGE = Statistic("advantages of the kept rows", Moments)
_FEW_VALUES = (ledger.KIND, ledger.REASON, ledger.DETAIL, ledger.SOURCE_FILE)
_GROUP_AND_ROW = (columns.FIRST_POSITION, columns.FIRST_ITEM, columns.POSITION, columns.ITEM)
Publish = Callable[[pa.RecordBatch], pa.RecordBatch]


class Shard(NamedTuple):
    """An output file, and what gives its rows their columns."""

    path: str
    publish: Publish


def survey_kept(batch: pa.RecordBatch) -> Outcome:
    if is_scattered(batch.schema):  # and was surveyed before that
        return Outcome(batch)
    rows = columns.without(batch, columns.GROUP_ROW, columns.PASS_RATE, columns.PROMPT_TEXT)
    outcome = Outcome(rows, statistics=survey_types(batch))
    if columns.is_grouped(batch.schema):
        outcome.groups.append(ledger.group_rows(batch, Groups(batch)))
        advantages = as_floats(columns.ours(batch, columns.ADVANTAGE))
        outcome.statistics.add(KEPT_ADVANTAGE, Moments.of(advantages[np.isfinite(advantages)]))
    return outcome


def is_scattered(schema: pa.Schema) -> bool:
    return columns.WRITE_ORDER in schema.names


def survey_rejects(batch: pa.RecordBatch, listed: bool) -> Outcome:
    """A batch of the ledger has one kind and one reason."""
    kind, reason = (batch[name][0].as_py() for name in (ledger.KIND, ledger.REASON))
    outcome = Outcome(batch if listed and reason not in ONLY_COUNTED else None)
    outcome.accounts.rejected[kind, reason] = batch.num_rows
    outcome.statistics.merge(survey_types(batch, beyond_data=True))
    return outcome


def survey_groups(batch: pa.RecordBatch) -> Outcome:
    outcome = Outcome(batch)
    size, count = np.unique(batch[ledger.SIZE].to_numpy(), return_counts=True)
    outcome.accounts.group_sizes.update(dict(zip(size.tolist(), count.tolist(), strict=True)))
    outcome.accounts.groups_kept = pc.sum(batch[ledger.KEPT], min_count=0).as_py()
    return outcome


def input_order(batch: pa.RecordBatch) -> np.ndarray:
    return batch[columns.POSITION].to_numpy()


def data_order(batch: pa.RecordBatch, keep_order: bool) -> np.ndarray:
    if is_scattered(batch.schema):
        return batch[columns.WRITE_ORDER].to_numpy()
    if not columns.is_grouped(batch.schema):
        return draw_order(batch)
    groups = Groups(batch)
    return groups.firsts()[0][groups.of_row] if keep_order else group_hashes(batch)


def plan_shards(
    index: SpillIndex, publisher: Publisher, settings: WriteSettings, exports: Iterable[Part]
) -> list[Partition]:
    data = Span.of(index, DATA)
    parts: list[tuple[str, Span, Publish]] = [
        (DATA, data, publisher.rows if settings.output_format == "jsonl" else publisher.data),
        (REJECTS, Span.of(index, REJECTS, ledger.LEDGER), publisher.rejects),
    ]
    if columns.is_grouped(data.schema):
        parts.append((GROUPS, Span.of(index, GROUPS, ledger.GROUPS), publisher.groups))
    planned = []
    for path, _, is_file in exports:
        spilled = Span.of(index, path)
        if is_file:
            task = Task(Shard(path, publisher.as_written), buckets([spilled]))
            planned.append(Partition([spilled], [task]))
        else:
            parts.append((path, spilled, _publish_export))
    for part, spilled, publish in parts:
        count = max(1, -(-spilled.bytes // sizes.SHARD))
        extension = "parquet"
        if part == DATA:
            count, extension = settings.num_shards or count, settings.output_format
        each = max(1, -(-spilled.bytes // (count * sizes.BUCKET)))
        keys = cut([spilled], count * each)
        tasks = [
            Task(Shard(shard_path(part, n, extension), publish), keys[n * each : (n + 1) * each])
            for n in range(count)
        ]
        planned.append(Partition([spilled], tasks))
    return planned


def _publish_export(batch: pa.RecordBatch) -> pa.RecordBatch:
    return with_features(batch.select(columns.visible(batch.schema)))


def write_shard(shard: Shard, loads: Loads, folder: StoragePath, run: RunState) -> Outcome:
    rows = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for (span,) in loads:
            run.check()
            then_by = _GROUP_AND_ROW if is_scattered(span.schema) else [columns.FIRST_ITEM]
            batch = shard.publish(span.load_sorted(then_by))
            rows += batch.num_rows
            yield batch
            run.advance("writing", 1)

    with (folder / shard.path).create() as file:
        _WRITERS[shard.path.rpartition(".")[2]](file, batches())
    return Outcome(accounts=Accounts(written=Counter({shard.path: rows})))


def files_written(accounts: Accounts, part: str) -> list[dict[str, Any]]:
    written = sorted(accounts.written.items())
    return [{"path": path, "rows": rows} for path, rows in written if path.startswith(f"{part}/")]


def _write_parquet(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    batch = next(batches)
    # Statistics and dictionaries cost time, and are of no use on long or unique texts.
    with pq.ParquetWriter(
        file,
        naming_json_columns(batch.schema),
        compression="zstd",
        write_page_checksum=True,
        use_dictionary=[name for name in batch.schema.names if name in _FEW_VALUES],
        write_statistics=[f.name for f in batch.schema if arrow_types.is_number(f.type)],
    ) as writer:
        while batch is not None:
            if batch.num_rows:
                writer.write_batch(batch)
            batch = next(batches, None)


def _write_jsonl(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    for batch in batches:
        for start in range(0, batch.num_rows, 1024):
            some = batch[start : start + 1024]
            line = _exact_line if any(map(_is_beyond_orjson, some.columns)) else _line
            file.writelines(map(line, as_written.to_rows(some)))


def _line(row: Any) -> bytes:
    return orjson.dumps(row, default=foreign_text, option=orjson.OPT_APPEND_NEWLINE)


def _exact_line(row: dict[str, Any]) -> bytes:
    return _line(_spelled_out(row))


def _is_beyond_orjson(values: pa.Array) -> bool:
    """It refuses an integer of over 64 bits, and writes an infinity as null."""
    for _, leaf in arrow_types.leaves(values):
        if arrow_types.is_json(leaf.type):
            if pc.any(pc.match_substring_regex(leaf.storage, r"Infinity|\d{19}")).as_py():
                return True
        elif pa.types.is_floating(leaf.type) and pc.any(pc.is_inf(leaf.cast("double"))).as_py():
            return True
    return False


def _spelled_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelled_out, value))
    is_large = isinstance(value, int | float) and abs(value) >= 2**63
    return orjson.Fragment(dumps(value)) if is_large else value


def _write_lines(file: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    for batch in batches:
        file.writelines(f"{text}\n".encode() for text in batch[columns.PROMPT].to_pylist())


_WRITERS = {"parquet": _write_parquet, "jsonl": _write_jsonl, "txt": _write_lines}
