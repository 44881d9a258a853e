"""What the writer notes for the report about rows that have no scores, and so are in no table."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation.repeats import Repeats
from rollsift.data import columns, ledger, texts
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.report.excerpts import LONG, SHORT, excerpt

FIRST_REJECTED = Statistic[dict[tuple[str, str], Earliest]]("first of each kind and reason", dict)
FIRST_PROMPTS = Statistic("first prompts that were kept", Earliest)
PROMPT_LENGTHS = Statistic[dict[str, Histogram]]("lengths of the kept prompts, by unit", dict)
KEPT_PROMPTS = Statistic("copies of the kept prompts", Repeats.none)
_SHOWN = 3


class Rejected(NamedTuple):
    """One of the first rows that a reason took."""

    position: int
    item: int  # -1 if the row was never split into rollouts
    detail: str
    figures: tuple[float, ...]  # the reward and the advantage, as far as they were known


def survey_ledger(batch: pa.RecordBatch) -> Statistics:
    """Notes the first of some rejected rows, which are of one kind and one reason."""
    positions = batch[columns.POSITION].to_numpy()
    rows = _earliest(positions)
    items = batch[columns.ITEM].take(rows).fill_null(-1).to_numpy()
    found = []
    for at in np.lexsort((items, positions[rows]))[:_SHOWN].tolist():
        row = int(rows[at])
        known = (batch[name][row].as_py() for name in (columns.REWARD, columns.ADVANTAGE))
        detail = excerpt(batch[ledger.DETAIL], row, 2 * SHORT)
        figures = tuple(figure for figure in known if figure is not None)
        found.append(Rejected(int(positions[row]), int(items[at]), detail, figures))
    kind, reason = (batch[name][0].as_py() for name in (ledger.KIND, ledger.REASON))
    return Statistics().add(FIRST_REJECTED, {(kind, reason): Earliest(_SHOWN, found)})


def survey_kept_prompts(batch: pa.RecordBatch) -> Statistics:
    """Notes the lengths, the copies and the first of what is written, unless that is groups."""
    statistics = Statistics()
    if (
        not len(batch)
        or columns.PROMPT not in batch.schema.names
        or columns.is_grouped(batch.schema)
    ):
        return statistics
    prompts, positions = batch[columns.PROMPT], batch[columns.POSITION].to_numpy()
    if columns.is_ours(batch.schema, columns.PROMPT_LENGTH):
        unit, lengths = "tokens", as_floats(batch[columns.PROMPT_LENGTH])
    else:
        unit, lengths = texts.unit_of(prompts.type), texts.lengths(prompts)
    rows = _earliest(positions)[:_SHOWN]
    first = sorted((int(positions[row]), excerpt(prompts, row, LONG // 2)) for row in rows)
    statistics.add(PROMPT_LENGTHS, {unit: Histogram.of(lengths)})
    return statistics.add(FIRST_PROMPTS, Earliest(_SHOWN, first)).add(
        KEPT_PROMPTS, Repeats.sampled(batch)
    )


def _earliest(positions: np.ndarray) -> np.ndarray:
    """Returns where the smallest positions are, with all that tie with them."""
    last = min(_SHOWN, len(positions)) - 1
    return np.flatnonzero(positions <= np.partition(positions, last)[last])
