"""Orders prompts or groups."""

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import measures, verdicts
from rollsift.curation.ordering import Orderer
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.settings.output import OrderSettings
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.comparing import sort_rows
from rollsift.transforms.engine.passes import with_pass_rates
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows, with_lineage
from rollsift.transforms.engine.stage import ESTIMATED, Stage


class OrderRows(Stage):
    """Sets the order in which prompts, or whole groups, are written.

    It holds in data/, and in the `verl` and `flow_grpo` exports that come after this stage.
    Without `order_by`, the rows pass as they are.

    Args:
        settings: the keys, and what breaks a tie between groups.
        temp_dir: where the rows wait while their keys are sorted.

    Example:
        groups | OrderRows(OrderSettings(order_by="pass_rate desc")) | WriteShards("out")
    """

    def __init__(self, settings: OrderSettings, *, temp_dir: TempDir = None) -> None:
        super().__init__()
        self._settings, self._temp_dir = self._checked(settings, OrderSettings), temp_dir
        self._orderer = Orderer(self._settings)

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        return measures.text_behind(schema, *self._orderer.names)

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        rows, work = (
            self._take(rows, None, ESTIMATED, self._temp_dir, find_fields=True),
            self._temp_dir,
        )
        if not self._settings.order_by:
            return rows
        if rows.lineage.kind != Kind.ROLLOUT and not rows.lineage.met_users_code:
            # A key must be read in one type, which is known once all the prompts have waited.
            rows = barrier(
                rows, "Types", work, (), lambda _: None, _as_is, ["kept"], verdicts.unit_keys
            )
        rows = with_pass_rates(rows, self._orderer.names, "--order_by", work)
        return with_lineage(sort_rows(rows, "Order", work, self._orderer), self._settings)


def _as_is(batch: pa.RecordBatch, _: None) -> Outcome:
    return Outcome(batch)
