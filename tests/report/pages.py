"""Takes rows through the plain functions of the stages, and reads the page."""

import html
import pickle
import random
import re
import tempfile
from functools import partial

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.accounts import InputFile
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.groups import score_rows
from rollsift.groups.advantages import add_advantages
from rollsift.groups.filtering import filter_groups
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.pass_scores import PassRule
from rollsift.groups.passing import mark_passes
from rollsift.output import scores, shards
from rollsift.output.folder import OutputFolder
from rollsift.output.manifest import build_manifest
from rollsift.output.publishing import Publisher
from rollsift.output.writers import WRITERS
from rollsift.readers.external_batches import take_in
from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.report.finished_run import FinishedRun
from rollsift.report.page import render
from rollsift.report.surveys import survey_ledger
from rollsift.report.tables import Tables
from rollsift.report.texts import SetAside
from rollsift.rewards.column import Column, from_column
from rollsift.rewards.combining import combine
from rollsift.rewards.figures import describe_each
from rollsift.settings.groups import AdvantageSettings, FilterSettings, GroupSettings
from rollsift.settings.score import ScoreSettings

_FOLDERS = tempfile.TemporaryDirectory()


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


def run_of(rows, rewards=("score",), pieces=1):
    """The finished run, without its manifest."""
    folder = OutputFolder(_FOLDERS.name)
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
        done = filter_groups(done.kept, FilterSettings()).after(done)
        done.settle_rejects(False, partial(score_rows.describe, quoted_share=1))
        writer = scores.ScoreWriter(folder.work, ["/in.jsonl"], 1)
        outcomes += [each for part in (done.kept, *done.rejected) for each in writer.add(part)]
        outcomes += writer.flush()
        done = shards.survey_kept(done.kept).after(done)
        done.accounts.written["data/rollsift-00000.parquet"] = len(done.kept)
        outcomes += [done, *map(shards.survey_groups, done.groups)]
        for part in done.rejected:
            outcomes += [
                Outcome(statistics=survey_ledger(part)),
                shards.survey_rejects(part, False),
            ]
    total = merged(outcomes, seed=pieces)
    accounts, statistics = total.accounts, total.statistics
    groups = pa.concat_batches([part for each in outcomes for part in each.groups])
    groups = groups.sort_by(columns.POSITION)
    with (listed := folder.work / "groups").create() as file:
        WRITERS["parquet"](file, iter([Publisher(accounts, statistics).groups(groups)]))
    files = [folder.work / each.name for each in scores.settle_scores(folder, statistics).values()]
    tables = Tables(files, [listed], describe_each(statistics), _FOLDERS.name)
    texts = SetAside(scores.texts_set_aside(folder, statistics))
    return FinishedRun(accounts, statistics, tables, texts)


def without_scores(totals):
    return FinishedRun(totals.accounts, totals.statistics, Tables(), SetAside())


def rendered(run, config=None, **more):
    with run.tables:
        run.manifest = build_manifest(run, config or {}) | more
        return render(run)


def page_of(rows, rewards=("score",), pieces=1):
    return sound(rendered(run_of(rows, rewards, pieces)))


def sound(page):
    assert "could not be made" not in page, re.findall(r"[^>]*could not be made[^<]*", page)
    assert not re.search(r'="-?(nan|inf)|(width|height)="-', page)
    return page


def words(page):
    """What a reader sees, tips included."""
    body = re.sub(r"<[^>]*>", " ", page.rpartition("</style>")[2])
    return " ".join(html.unescape(body).split())
