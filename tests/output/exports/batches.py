"""Takes rows through the plain functions of the stages before an export."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.pass_scores import PassRule
from rollsift.groups.passing import mark_passes
from rollsift.output.exports import accounts
from rollsift.output.exports.export import Context
from rollsift.output.exports.texts import in_final_form
from rollsift.registry import EXPORTS
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.settings.groups import GroupSettings
from rollsift.settings.output import ExportSettings
from rollsift.settings.score import ScoreSettings

FAILS = float("inf")  # a stored score that is reward_invalid


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def scored_batch(rows, group_by=(), **score):
    batch = pa.RecordBatch.from_struct_array(pa.array(rows))
    for name, working in fields.CARRIED.items():
        if path := fields.find_any(batch.schema, fields.USUAL_NAMES[name]):
            batch = columns.put(batch, working, fields.follow(batch, path))
    batch = columns.put(batch, columns.POSITION, np.arange(1, len(rows) + 1, dtype=np.uint64))
    batch = columns.put(batch, columns.ITEM, np.zeros(len(rows), np.int32))
    batch = group_rollouts(batch, GroupSettings(group_by=group_by), len(rows)).kept
    batch = batch.sort_by(columns.FIRST_POSITION)  # the groups as they were given
    return next(Scorer(ScorePlan(ScoreSettings(**score), "cpu"), RunState()).add(batch)).kept


@dataclass
class Exported:
    rows: list
    left_out: dict
    warnings: str


def export(name, rows, context=None, **settings):
    batch = rows if isinstance(rows, pa.RecordBatch) else scored_batch(rows)
    batch = mark_passes(batch, PassRule()).kept
    context = Context(ExportSettings(export=EXPORTS, **settings), **(context or {}))
    outcome = accounts.export_batch(batch, name, context)
    outcome.accounts.written[f"export/{name}/rollsift-00000.parquet"] = outcome.kept.num_rows
    described = accounts.describe_exports(outcome.accounts, outcome.statistics)
    warnings = "\n".join(accounts.export_warnings(outcome.statistics, described))
    rows = in_final_form(outcome.kept).select(columns.visible(outcome.kept.schema)).to_pylist()
    return Exported(rows, described[name]["left_out"], warnings)
