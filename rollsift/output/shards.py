"""Lays the spilled rows out in output files, and writes them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation.ordering import GROUP_ORDER
from rollsift.curation.sampling import draw_order
from rollsift.data import columns, ledger, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import ONLY_COUNTED
from rollsift.data.segments import Groups
from rollsift.groups.grouping import group_hashes
from rollsift.output.exports import video_align
from rollsift.output.exports.attachments import with_features
from rollsift.output.exports.parts import Part
from rollsift.output.exports.texts import in_final_form
from rollsift.output.folder import CLIPS_FOLDER, DATA, GROUPS, REJECTS, shard_path
from rollsift.output.publishing import Publisher, survey_types
from rollsift.output.writers import WRITERS
from rollsift.run_state import RunState
from rollsift.settings.output import WriteSettings
from rollsift.storage.key_ranges import KeyRange, buckets, cut
from rollsift.storage.partitions import Loads, Partition, Task
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import SpillIndex

_GROUP_AND_ROW = (columns.FIRST_POSITION, columns.FIRST_ITEM, columns.POSITION, columns.ITEM)
Publish = Callable[[pa.RecordBatch], pa.RecordBatch]


class Shard(NamedTuple):
    """An output file, and what gives its rows their columns."""

    path: str
    publish: Publish | None


def survey_kept(batch: pa.RecordBatch) -> Outcome:
    if is_scattered(batch.schema):  # and was surveyed before that
        return Outcome(batch)
    rows = columns.without(batch, columns.GROUP_ROW, columns.VERDICT)
    outcome = Outcome(rows, statistics=survey_types(batch))
    if columns.is_grouped(batch.schema):
        outcome.groups.append(ledger.group_rows(batch, Groups(batch)))
    return outcome


def is_scattered(schema: pa.Schema) -> bool:
    return columns.WRITE_ORDER in schema.names


def survey_rejects(batch: pa.RecordBatch, listed: bool) -> Outcome:
    """Counts rejects of one kind and one reason, and keeps those that are to be listed."""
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
    if GROUP_ORDER in batch.schema.names:
        return batch[GROUP_ORDER].to_numpy()
    groups = Groups(batch)
    return groups.firsts()[0][groups.of_row] if keep_order else group_hashes(batch)


def plan_shards(
    index: SpillIndex, publisher: Publisher, settings: WriteSettings, exports: Iterable[Part]
) -> list[Partition]:
    data = KeyRange.of(index, DATA)
    parts: list[tuple[str, KeyRange, Publish]] = [
        (DATA, data, publisher.rows if settings.output_format == "jsonl" else publisher.data),
        (REJECTS, KeyRange.of(index, REJECTS, ledger.LEDGER), publisher.rejects),
    ]
    if columns.is_grouped(data.schema):
        parts.append((GROUPS, KeyRange.of(index, GROUPS, ledger.GROUPS), publisher.groups))
    planned = []
    for export in exports:
        path, spilled = export.path, KeyRange.of(index, export.stream)
        if export.is_file:
            task = Task(Shard(path, publisher.as_written), buckets([spilled]))
            planned.append(Partition([spilled], [task]))
        elif video_align.holds_clips(spilled.schema):
            task = Task(Shard(shard_path(path, 0, "csv"), None), buckets([spilled]))
            planned.append(Partition([spilled], [task]))
        else:
            parts.append((path, spilled, partial(_publish_export, publisher)))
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


def _publish_export(publisher: Publisher, batch: pa.RecordBatch) -> pa.RecordBatch:
    batch = in_final_form(publisher.export(batch))
    return with_features(batch.select(columns.visible(batch.schema)))


def write_shard(shard: Shard, loads: Loads, folder: StoragePath, run: RunState) -> Outcome:
    rows = 0

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for (key_range,) in loads:
            run.check()
            then_by = _GROUP_AND_ROW if is_scattered(key_range.schema) else [columns.FIRST_ITEM]
            batch = key_range.load_sorted(then_by)
            batch = shard.publish(batch) if shard.publish else batch
            rows += batch.num_rows
            yield batch
            run.advance("writing", 1)

    if shard.path.endswith(".csv"):
        written = video_align.write_pairs(folder, shard.path, batches())
        return Outcome(accounts=Accounts(written=written))
    with (folder / shard.path).create() as file:
        WRITERS[shard.path.rpartition(".")[2]](file, batches())
    return Outcome(accounts=Accounts(written=Counter({shard.path: rows})))


def files_written(accounts: Accounts, part: str) -> list[dict[str, Any]]:
    written = sorted(
        each for each in accounts.written.items() if f"/{CLIPS_FOLDER}/" not in each[0]
    )
    return [{"path": path, "rows": rows} for path, rows in written if path.startswith(f"{part}/")]
