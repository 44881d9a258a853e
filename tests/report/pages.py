"""Takes rows through the plain functions of the stages, and reads the page."""

import html
import pickle
import random
import re

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.data.tally import InputFile, Tally
from rollsift.groups.advantages import add_advantages
from rollsift.groups.filtering import filter_groups
from rollsift.groups.grouping import group_rollouts
from rollsift.output import shards
from rollsift.output.manifest import build_manifest
from rollsift.readers.external_batches import take_in
from rollsift.report.page import render
from rollsift.report.surveys import survey_ledger, survey_scored
from rollsift.rewards.column import from_column
from rollsift.rewards.combining import combine
from rollsift.rewards.reward import Form, Reward
from rollsift.settings.stages import AdvantageSettings, FilterSettings, GroupSettings, ScoreSettings


def placed(rows):
    """As the rows of one file, in.jsonl."""
    batch = pa.RecordBatch.from_pylist(rows) if isinstance(rows, list) else pa.record_batch(rows)
    batch = take_in(batch, None, []).kept
    return columns.put(batch, columns.POSITION, np.arange(1, len(batch) + 1, dtype=np.uint64))


def merged(tallies, seed=0):
    random.Random(seed).shuffle(tallies)
    total = Tally()
    for tally in pickle.loads(pickle.dumps(tallies)):
        total.add(tally)
    return total


def tally_of(rows, rewards=("score",), pieces=1):
    grouped = group_rollouts(placed(rows), GroupSettings(), 0)
    start = Tally(inputs={InputFile(Kind.ROLLOUT, 0, "/in.jsonl", 1)})
    start.read[Kind.ROLLOUT] = len(grouped.kept)
    fields = {"prompt_id", "ground_truth"} & set(grouped.kept.schema.names)
    start.taken = {(Kind.ROLLOUT, field, field) for field in fields}
    tallies, written = [start, grouped.tally], 0
    parts = [part for part in np.array_split(Groups(grouped.kept).starts, pieces) if len(part)]
    cuts = [part[0] for part in parts]
    for begin, end in zip(cuts, [*cuts[1:], None], strict=True):
        batch = grouped.kept[begin:end]
        specs = [Reward(name, Form.COLUMN, name) for name in rewards]
        done = combine(batch, [(r, from_column(batch, r)) for r in specs], ScoreSettings())
        done = add_advantages(done.kept, AdvantageSettings()).after(done)
        done = survey_scored(done.kept).after(done)
        done = filter_groups(done.kept, FilterSettings()).after(done)
        done = shards.survey_kept(done.kept).after(done)
        written += len(done.kept)
        tallies += [done.tally, *(shards.survey_groups(part).tally for part in done.groups)]
        for part in done.rejected:
            tallies += [survey_ledger(part), shards.survey_rejects(part, False).tally]
    start.facts.add((shards.WRITTEN, ("data/rollsift-00000.parquet", written)))
    return merged(tallies, seed=pieces)


def page_of(rows, rewards=("score",), pieces=1):
    tally = tally_of(rows, rewards, pieces)
    return sound(render(tally, build_manifest(tally, {})))


def sound(page):
    assert "could not be made" not in page, re.findall(r"[^>]*could not be made[^<]*", page)
    assert not re.search(r'="-?(nan|inf)|(width|height)="-', page)
    return page


def words(page):
    """What a reader sees, tips included."""
    body = re.sub(r"<[^>]*>", " ", page.rpartition("</style>")[2])
    return " ".join(html.unescape(body).split())
