"""Marks a test set."""

from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import ranks, splits, verdicts
from rollsift.data.ledger import Outcome
from rollsift.settings.curation import SplitSettings
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, noting
from rollsift.transforms.engine.stage import ESTIMATED, Stage
from rollsift.transforms.engine.step import MEASURES, each, run_step
from rollsift.transforms.engine.totals import Totals

_LOT = "lot"


class SplitRows(Stage):
    """Adds the column `split`, which is "train" or "test", to prompts or to whole groups.

    It drops nothing. Later exports have files for each side.

    Args:
        settings: the size of the test set, and the field whose values stay on one side.
        temp_dir: where the rows wait until they have all been counted.

    Example:
        prompts | SplitRows(SplitSettings(test_size=0.05, split_by="url"))
    """

    def __init__(self, settings: SplitSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, SplitSettings), temp_dir

    def reads_text(self, schema: pa.Schema) -> bool:
        return bool(self._settings.test_size)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        settings, temp_dir = self._settings, self._temp_dir
        if not settings.test_size:
            return rows

        def draw(batch: pa.RecordBatch) -> Outcome:
            return Outcome(
                pa.record_batch({_LOT: splits.lots(verdicts.firsts(batch)[0], settings)})
            )

        def learn(totals: Totals) -> float:
            return totals.statistics[ranks.FOUND].get(_LOT, 0.0)

        lots = run_step(rows.kept, "Lots", each(draw), ["kept"]).kept
        last = {_LOT: partial(splits.last_of_the_test, settings.test_size)}
        found = find_ranks(lots, "Last lot", temp_dir, last)
        split = partial(splits.split, settings=settings)
        marked = barrier(
            rows, "Split", temp_dir, [found], learn, split, MEASURES, verdicts.unit_keys
        )
        return noting(marked, settings)
