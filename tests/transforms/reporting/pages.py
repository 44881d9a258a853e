"""Takes rows through the plain functions of the stages, and reads the page."""

import html
import pickle
import random
import re

import numpy as np
import pyarrow as pa

from rollsift.transforms.core import columns
from rollsift.transforms.core.adoption import adopt
from rollsift.transforms.core.advantages import add_advantages
from rollsift.transforms.core.filtering import filter_groups
from rollsift.transforms.core.grouping import group_rollouts
from rollsift.transforms.core.reasons import Kind
from rollsift.transforms.core.segments import Groups
from rollsift.transforms.core.settings import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    ScoreSettings,
)
from rollsift.transforms.core.tally import InputFile, Tally
from rollsift.transforms.formats import shards
from rollsift.transforms.manifest import build_manifest
from rollsift.transforms.reporting.page import render
from rollsift.transforms.reporting.surveys import survey_ledger, survey_scored
from rollsift.transforms.rewards.combining import combine
from rollsift.transforms.rewards.scores import from_column
from rollsift.transforms.rewards.spec import Form, Reward


def placed(rows):
    """As the rows of one file, in.jsonl."""
    batch = pa.RecordBatch.from_pylist(rows) if isinstance(rows, list) else pa.record_batch(rows)
    batch = adopt(batch, None, []).kept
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
