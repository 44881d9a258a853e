"""What the report keeps of each batch."""

import pyarrow as pa

from rollsift.transforms.core.ledger import Outcome
from rollsift.transforms.core.tally import Tally


def survey_scored(batch: pa.RecordBatch) -> Outcome:
    return Outcome(batch)


def survey_ledger(batch: pa.RecordBatch) -> Tally:
    return Tally()
