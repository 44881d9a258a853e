"""Writes the output folder."""

import os
import time
from collections import ChainMap
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import apache_beam as beam
import pyarrow as pa

from rollsift.cache.checkpoint import check_loses_no_work
from rollsift.curation.splits import TEST
from rollsift.data import columns, rare_entries, sizes
from rollsift.data.deferred import NO_TEXT, TEXT, deferred_in
from rollsift.data.ledger import LEDGER, Outcome
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.generation.rollouts import check_generation
from rollsift.groups import score_rows
from rollsift.output import scores, shards
from rollsift.output.exports.accounts import export_order, exported
from rollsift.output.exports.parts import Part, parts_of
from rollsift.output.finishing import Finisher
from rollsift.output.folder import DATA, GROUPS, REJECTS, OutputFolder
from rollsift.output.publishing import Publisher
from rollsift.readers.ranges import WARNINGS
from rollsift.report.surveys import survey_kept_prompts, survey_ledger
from rollsift.rewards.budget import check_budget
from rollsift.settings.config import config_of
from rollsift.settings.flags import check
from rollsift.settings.output import WriteSettings
from rollsift.settings.prompts import GenerateSettings
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Partition
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.cogroup import check_group_sizes
from rollsift.transforms.engine.fetch import fetch_text
from rollsift.transforms.engine.repartition import TempDir, repartition, spill, temp_folder
from rollsift.transforms.engine.response_bounds import left_for_responses
from rollsift.transforms.engine.rows import Records, Rows
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import Outputs, run_of, run_step
from rollsift.transforms.engine.totals import Totals, gather

# These wait in memory beside a bucket, and beside each other.
_SHARE_OF_DATA, _SHARE_OF_A_LEDGER = 3, 6


class WriteShards(Stage):
    """Writes the output folder and its report, checks the accounts, and commits the manifest.

    It returns a PCollection that holds the manifest. `rollsift.load` opens the folder.

    Args:
        output: the folder, local or any fsspec URL.
        settings: the form of the files, and whether a finished run may be replaced.
        config: what the manifest records as `config`, in place of the stages' settings.
        temp_dir: where the rows wait. By default that is in the output, if it is a local folder.

    Example:
        rows | WriteShards("out/run", WriteSettings(overwrite=True))
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        settings: WriteSettings | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        check(isinstance(output, str | os.PathLike), "WriteShards takes the output folder first")
        self._settings, self._config = self._checked(settings, WriteSettings), config
        self.folder = OutputFolder(output)
        self.temp_dir = temp_dir or self.folder.work
        self.folder.check_writable(self._settings.overwrite)
        self.versions: dict[str, Any] = {}

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return TEXT if self._settings.rejects == "full" else NO_TEXT

    def expand(self, rows: Rows | beam.PCollection) -> beam.PCollection:
        folder, settings, began = self.folder, self._settings, time.time()
        rows = self._take(rows, None, ESTIMATED, self.temp_dir)
        if rows.lineage.settings_of(GenerateSettings):
            settings = settings.after_generation()
        rows = fetch_text(self._with_scores_written(rows), settings.keep_order, self.temp_dir)
        lineage, run = rows.lineage, run_of(rows.pipeline)
        run.demands.whole_rejects |= settings.rejects == "full"
        Workers.of(rows.pipeline).check_reach(files=[("the output", folder.root)])
        for bound in left_for_responses(lineage) if lineage.kind == Kind.PROMPT else ():
            raise UserError(f"{bound.flag} needs responses, and these are prompts alone")
        parts = {name: parts_of(name) for name in lineage.exports}
        for name, own in parts.items():
            folder.check_exportable(name, [part.path for part in own if part.is_file])
        config = config_of([settings, *reversed(lineage.settings)])
        config |= {"export": list(lineage.exports)} if lineage.exports else {}
        config, caches = config if self._config is None else dict(self._config), lineage.caches
        if not settings.overwrite and all(
            c.own.root.identity != folder.root.identity for c in caches
        ):
            check_loses_no_work(folder.root)
        self.versions = lineage.versions()
        split_exports = lineage.split_exports  # the lineage holds the user's code, and stays here

        def plan(totals: Totals) -> list[Partition]:
            accounts, statistics, index = totals
            check_generation(accounts, statistics)
            check_budget(statistics)
            if shards.is_scattered((data := KeyRange.of(index, DATA)).schema):
                check_group_sizes([data], [Kind.ROLLOUT], accounts)  # only now with their text
            exports = []
            for name in exported(statistics):  # a PCollection may turn out to have a test set
                tests = (
                    KeyRange.of(index, part.stream) for part in parts[name] if part.split == TEST
                )
                is_split = name in split_exports or any(key_range.bytes for key_range in tests)
                exports += parts_of(name, is_split)
            planned = shards.plan_shards(index, Publisher(accounts, statistics), settings, exports)
            run.expect("writing", sum(len(part.keys) for part in planned))
            return planned

        ranges = lineage.deferral.source.ranges if lineage.deferral else []
        temp = temp_folder(self.temp_dir)
        scratch = temp.path if temp.is_local else None
        finisher = Finisher(
            folder, config, self.versions, lineage.starts(), caches, ranges, scratch, began
        )

        def commit(totals: Totals) -> dict[str, Any]:
            accounts, statistics, index = totals
            with run.working():
                statistics.add(WARNINGS, rare_entries.warnings(KeyRange.of(index, DATA).schema))
                return finisher.finish(accounts, statistics)

        spilled, records = self._spilled(rows, settings.rejects, parts)
        indexes = (step.spill_index for step in spilled)
        total = gather((*records.accounts, *records.statistics, *indexes), "Wait")
        write = partial(shards.write_shard, folder=folder.work, run=run)
        written = repartition(spilled, total, "Write", plan, write, ["accounts"]).accounts
        return gather([total, written], "Finish") | "Commit" >> beam.Map(commit)

    def _with_scores_written(self, rows: Rows) -> Rows:
        """Writes scores/ straight from each stage that dropped rollouts, and from the kept ones."""
        if rows.lineage.kind == Kind.PROMPT:
            return rows
        sources, run = rows.lineage.sources, run_of(rows.pipeline)
        files = [file for plan in sources if plan.kind == Kind.ROLLOUT for file in plan.files]
        size = sum(plan.unpacked_size for plan in sources if plan.kind == Kind.ROLLOUT)
        share = sizes.QUOTABLE / max(1, size)  # over 1 if there is room to spare
        run.demands.quoted_share = share
        # Generated rollouts have the places of their prompts.
        paths = [str(file) for file in files or [f for plan in sources for f in plan.files]]
        writer, records = partial(scores.ScoreWriter, self.folder.work, paths, share), rows.accounts
        for number, batches in enumerate([rows.batches, *records.rejected]):
            records = records.plus(run_step(batches, f"Scores {number}", writer, ["statistics"]))
        return Rows(rows.batches, records, rows.lineage)

    def _spilled(
        self, rows: Rows, wanted: str, parts: Mapping[str, list[Part]]
    ) -> tuple[list[Outputs], Records]:
        """Spills the kept rows, the rejects, the groups and the exports, and adds their records."""
        work = self.temp_dir
        order = partial(shards.data_order, keep_order=self._settings.keep_order)
        tags: tuple[str, ...] = ("groups", "statistics")
        data = spill(
            rows.batches, "Spill data", work, DATA, order, _survey_kept, tags, _SHARE_OF_DATA
        )
        records, others = rows.accounts.plus(data), []
        rejects = partial(_survey_rejects, wanted=wanted)
        for stream, stages, survey, tags in (
            (REJECTS, records.rejected, rejects, ("accounts", "statistics")),
            (GROUPS, records.groups, shards.survey_groups, ("accounts",)),
        ):
            for number, batches in enumerate(stages):
                where = (f"Spill {stream} {number}", work, stream, shards.input_order)
                others.append(spill(batches, *where, survey, tags, _SHARE_OF_A_LEDGER))
        for name, batches in ChainMap(*records.exports).items():
            for part in parts[name]:
                where = (f"Spill {part.path}", work, part.stream, export_order)
                share = sum(map(len, parts.values()))
                others.append(spill(batches, *where, part.rows_of, share=share))
        return [data, *others], reduce(Records.plus, others, records)


def _survey_kept(batch: pa.RecordBatch) -> Outcome:
    check(
        not deferred_in(batch.schema),
        "these rows have lost track of their text. Pass on the Rows that each stage returns",
    )
    outcome = shards.survey_kept(batch)
    outcome.statistics.merge(survey_kept_prompts(batch))
    return outcome


def _survey_rejects(batch: pa.RecordBatch, wanted: str) -> Outcome:
    listed = batch.select(LEDGER.names)
    batch = columns.without(batch, score_rows.FACTS, score_rows.TEXT)
    outcome = shards.survey_rejects(batch if wanted == "full" else listed, wanted != "counts")
    outcome.statistics.merge(survey_ledger(listed))
    return outcome
