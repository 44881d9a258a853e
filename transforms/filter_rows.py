"""Keeps the rows for which conditions hold."""

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import measures
from rollsift.curation.conditions import Condition, apply_conditions
from rollsift.data.ledger import Outcome
from rollsift.readers.external_batches import kind_of
from rollsift.settings.curation import WhereSettings
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, map_batches, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage


class FilterRows(Stage):
    """Keeps the prompts or rollouts for which SQL conditions hold. The rest are `filtered_out`.

    Args:
        settings: the conditions.
        temp_dir: where the rows of a plain PCollection are put into their groups.

    Example:
        rollouts | FilterRows(WhereSettings(where=["step >= 100", "repetition < 3"]))
    """

    def __init__(self, settings: WhereSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self.settings, self._temp_dir = self._checked(settings, WhereSettings), temp_dir
        self.conditions = list(map(Condition, self.settings.where))

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return measures.text_behind(schema, *(n for each in self.conditions for n in each.names))

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows = self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True)
        conditions, kind = self.conditions, rows.lineage.kind
        if not conditions:
            return rows

        def keep(batch: pa.RecordBatch) -> Outcome:
            return apply_conditions(batch, conditions, kind or kind_of(batch))

        return with_lineage(
            map_batches(rows, "Where", keep, ("kept", "rejected", "groups")), self.settings
        )
