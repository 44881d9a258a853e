"""Shows each batch to the report's sections."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.report.excerpts import shorten
from rollsift.report.scored import Scored
from rollsift.report.section import Section, sections

FAULTS = Statistic[dict[str, Earliest]]("first fault of each section", dict)


def survey_scored(batch: pa.RecordBatch) -> Statistics:
    scored = Scored(batch)
    return _survey(batch, lambda section, into: section.gather_scored(into, scored))


def survey_ledger(batch: pa.RecordBatch) -> Statistics:
    return _survey(batch, lambda section, into: section.gather_rejected(into, batch))


def survey_kept_prompts(batch: pa.RecordBatch) -> Statistics:
    """Sees what is written, and passes over grouped rollouts."""
    if columns.PROMPT not in batch.schema.names or columns.is_grouped(batch.schema):
        return Statistics()
    return _survey(batch, lambda section, into: section.gather_prompts(into, batch))


def _survey(batch: pa.RecordBatch, gather: Callable[[Section, Statistics], None]) -> Statistics:
    statistics = Statistics()
    with np.errstate(all="ignore"):
        for label, section in sections().items() if batch.num_rows else ():
            try:
                gather(section, statistics)
            except Exception as error:  # No figure is worth a run. The page says what it lacks.
                statistics.add(FAULTS, {label: Earliest(1, [(describe_fault(error),)])})
    return statistics


def describe_fault(error: Exception) -> str:
    return shorten(f"{type(error).__name__}: {error}", 200)
