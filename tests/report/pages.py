"""Takes rows through the plain functions of the stages, and reads the page."""

import html
import pickle
import random
import re

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.accounts import InputFile
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.groups.advantages import add_advantages
from rollsift.groups.filtering import filter_groups
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.pass_scores import PassRule
from rollsift.groups.passing import mark_passes
from rollsift.output import shards
from rollsift.output.manifest import build_manifest
from rollsift.readers.external_batches import take_in
from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.report.finished_run import FinishedRun
from rollsift.report.page import render
from rollsift.report.surveys import survey_ledger, survey_scored
from rollsift.rewards.column import Column, from_column
from rollsift.rewards.combining import combine
from rollsift.settings.groups import AdvantageSettings, FilterSettings, GroupSettings
from rollsift.settings.score import ScoreSettings


def placed(rows):
    """As the rows of one file, in.jsonl."""
    batch = pa.RecordBatch.from_pylist(rows) if isinstance(rows, list) else pa.record_batch(rows)
    batch = take_in(batch, None, []).kept
    return columns.put(batch, columns.POSITION, np.arange(1, len(batch) + 1, dtype=np.uint64))


def merged(outcomes, seed=0):
    """Their accounts and statistics, which travel pickled and arrive in any order."""
    parts = [Outcome(accounts=each.accounts, statistics=each.statistics) for each in outcomes]
    random.Random(seed).shuffle(parts)
    total = Outcome()
    for part in pickle.loads(pickle.dumps(parts)):
        total = part.after(total)
    return total


def totals_of(rows, rewards=("score",), pieces=1):
    grouped = group_rollouts(placed(rows), GroupSettings(), 0)
    grouped.accounts.inputs = {InputFile(Kind.ROLLOUT, 0, "/in.jsonl", 1)}
    grouped.accounts.read[Kind.ROLLOUT] = len(grouped.kept)
    fields = {"prompt_id", "ground_truth"} & set(grouped.kept.schema.names)
    grouped.statistics.add(FIELDS_TAKEN, {(Kind.ROLLOUT, field, field) for field in fields})
    outcomes = [grouped]
    parts = [part for part in np.array_split(Groups(grouped.kept).starts, pieces) if len(part)]
    cuts = [part[0] for part in parts]
    for begin, end in zip(cuts, [*cuts[1:], None], strict=True):
        batch = grouped.kept[begin:end]
        specs = [Column(name, name) for name in rewards]
        done = combine(batch, [(r, from_column(batch, r)) for r in specs], ScoreSettings())
        done = mark_passes(done.kept, PassRule()).after(done)
        done = add_advantages(done.kept, AdvantageSettings()).after(done)
        done.statistics.merge(survey_scored(done.kept))
        done = filter_groups(done.kept, FilterSettings()).after(done)
        done = shards.survey_kept(done.kept).after(done)
        done.accounts.written["data/rollsift-00000.parquet"] = len(done.kept)
        outcomes += [done, *map(shards.survey_groups, done.groups)]
        for part in done.rejected:
            outcomes += [
                Outcome(statistics=survey_ledger(part)),
                shards.survey_rejects(part, False),
            ]
    return merged(outcomes, seed=pieces)


def rendered(totals, config=None, **more):
    manifest = build_manifest(totals.accounts, totals.statistics, config or {}) | more
    return render(FinishedRun(totals.accounts, totals.statistics, manifest))


def page_of(rows, rewards=("score",), pieces=1):
    return sound(rendered(totals_of(rows, rewards, pieces)))


def sound(page):
    assert "could not be made" not in page, re.findall(r"[^>]*could not be made[^<]*", page)
    assert not re.search(r'="-?(nan|inf)|(width|height)="-', page)
    return page


def words(page):
    """What a reader sees, tips included."""
    body = re.sub(r"<[^>]*>", " ", page.rpartition("</style>")[2])
    return " ".join(html.unescape(body).split())
