"""Writes the output folder."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.generation.rollouts import check_generation
from rollsift.output import shards
from rollsift.output.exports.accounts import exported, publish
from rollsift.output.folder import DATA, GROUPS, REJECTS, OutputFolder
from rollsift.output.manifest import build_manifest
from rollsift.report.page import render
from rollsift.report.surveys import survey_kept_prompts, survey_ledger
from rollsift.rewards.budget import check_budget
from rollsift.run_state import MONITOR
from rollsift.settings.stages import WriteSettings
from rollsift.storage.spill import Spilled
from rollsift.transforms.engine.rows import Rows, Stage, as_rows
from rollsift.transforms.engine.shuffle import check_group_sizes, gather, park, spread
from rollsift.transforms.engine.step import each, run_step

# These wait in memory beside a bucket, and beside each other.
_SHARE_OF_DATA, _SHARE_OF_A_LEDGER = 2, 4


class WriteShards(Stage):
    """Writes the folder's files and its report, checks the accounts, and commits the manifest.

    Returns a PCollection that holds the manifest, in which `config` is recorded.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        settings: WriteSettings | None = None,
        *,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._settings = settings or WriteSettings()
        self._config = dict(config or {})
        self.folder = OutputFolder(output)
        self.folder.check_writable(self._settings.overwrite)

    def expand(self, rows: Rows | beam.PCollection) -> beam.PCollection:
        folder, settings, config = self.folder, self._settings, self._config
        rows = as_rows(rows, [columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE], kind=None)

        order = partial(shards.data_order, keep_order=settings.keep_order)
        parked, kept_groups = park(
            rows.kept, "Park data", folder.work, DATA, order, _survey_kept, _SHARE_OF_DATA
        )
        tallies = [parked, *rows.accounts.tallies]
        listed = settings.rejects == "rows"
        for lane, stages, survey in (
            (REJECTS, rows.accounts.rejected, partial(_survey_rejects, listed=listed)),
            (GROUPS, (*rows.accounts.groups, kept_groups), shards.survey_groups),
        ):
            for number, batches in enumerate(stages):
                where = (f"Park {lane} {number}", folder.work, lane)
                tallies.append(
                    park(batches, *where, shards.input_order, survey, _SHARE_OF_A_LEDGER)[0]
                )

        def plan(tally: Tally) -> list[shards.Shard]:
            check_generation(tally)
            check_budget(tally)
            if shards.is_scattered((data := Spilled(tally, DATA)).schema):
                check_group_sizes(data, Kind.ROLLOUT, tally)  # only now do they have their text
            return shards.plan_shards(tally, settings, dict.fromkeys(exported(tally), publish))

        def commit(tally: Tally) -> dict[str, Any]:
            with MONITOR.watching():
                manifest = build_manifest(tally, config, folder.may_write_report())
                folder.commit(
                    [path for path, _ in tally.all_of(shards.WRITTEN)],
                    manifest,
                    render(tally, manifest),
                )
            return manifest

        total = gather(tallies, "Wait")
        write = each(partial(shards.write_shard, folder=folder.work))
        written = run_step(spread(total, "Shards", plan), "Write", write).tally
        return gather([total, written], "Finish") | "Commit" >> beam.Map(commit)


def _survey_kept(batch: pa.RecordBatch) -> Outcome:
    outcome = shards.survey_kept(batch)
    outcome.tally.add(survey_kept_prompts(batch))
    return outcome


def _survey_rejects(batch: pa.RecordBatch, listed: bool) -> Outcome:
    outcome = shards.survey_rejects(batch, listed)
    outcome.tally.add(survey_ledger(batch))
    return outcome
