"""Takes a sample of the groups or the prompts."""

from functools import partial

import apache_beam as beam
import numpy as np
import pyarrow as pa

from rollsift.curation import sampling, trial
from rollsift.curation.mixing import MixSampler
from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest
from rollsift.groups.grouping import group_hashes
from rollsift.readers.external_batches import kind_of
from rollsift.settings.curation import MixSettings
from rollsift.settings.flags import check
from rollsift.settings.prompts import SampleSettings
from rollsift.storage.partitions import Key
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.comparing import sort_rows
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import GROUPED, Stage
from rollsift.transforms.engine.step import run_of
from rollsift.transforms.engine.totals import Totals

_TAGS = ("kept", "rejected", "statistics")


class TakeSample(Stage):
    """Keeps so many whole groups, or prompts, and counts the others as `not_needed`.

    The manifest then has an estimate of the whole job. Without `sample`, all the rows pass.

    Args:
        settings: how many, and the seed that chooses them.
        temp_dir: where the rows wait until it is known which they are.

    Example:
        groups | TakeSample(SampleSettings(sample=100)) | ScoreRollouts(settings)
    """

    def __init__(self, settings: SampleSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, SampleSettings), temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, GROUPED, self._temp_dir, find_fields=True)
        return take_sample(rows, self._settings, self._temp_dir)


def take_sample(rows: Rows, settings: SampleSettings, temp_dir: TempDir, among: int = 0) -> Rows:
    """Keeps a sample of the groups or the prompts.

    With `among`, it is taken from the first so many prompts in the order of the draw.
    """
    if not settings.sample:
        return rows
    kind = rows.lineage.kind

    def rank(batch: pa.RecordBatch) -> np.ndarray:
        check(
            columns.is_grouped(batch.schema) or (kind or kind_of(batch)) == Kind.PROMPT,
            "TakeSample takes whole groups of rollouts. Put it after GroupRolloutsByPrompt",
        )
        return trial.ranks(batch, settings.seed)

    if not among and kind == Kind.PROMPT and (mixed := rows.lineage.settings_of(MixSettings)):
        sampler = MixSampler(mixed, settings.sample, settings.seed)
        return with_lineage(sort_rows(rows, "Sample", temp_dir, sampler), settings)
    if among:
        size = max(among, settings.sample)
        rows = _first(rows, "First round", temp_dir, size, sampling.draw_order, {trial.OFFERED})
    counted = {trial.CHOSEN} if among else {trial.OFFERED, trial.CHOSEN}
    return with_lineage(_first(rows, "Sample", temp_dir, settings.sample, rank, counted), settings)


def _first(
    rows: Rows, label: str, temp_dir: TempDir, size: int, rank: Key, counted: set[str]
) -> Rows:
    run = run_of(rows.pipeline)
    keep = partial(trial.keep_first, by=rank, counts=trial.CHOSEN in counted)

    def learn(totals: Totals) -> Earliest:
        run.expect("scoring", 0)  # which the grouping took for all the rollouts
        return totals.statistics[trial.FIRST]

    shortlist = partial(trial.FirstByRank, size, rank, trial.OFFERED in counted)
    rows = map_batches(rows, f"{label}/Shortlist", Outcome, _TAGS, shortlist)
    return barrier(rows, label, temp_dir, rows.accounts.statistics[-1:], learn, keep, _TAGS, _key)


def _key(batch: pa.RecordBatch) -> np.ndarray:
    return group_hashes(batch) if columns.is_grouped(batch.schema) else sampling.draw_order(batch)
