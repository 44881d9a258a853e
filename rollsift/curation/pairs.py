"""Examples for the report: a prompt that was dropped, beside what it is like."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.curation import words
from rollsift.data import messages
from rollsift.data.conversion import to_python
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Earliest, Statistic

EXAMPLES = Statistic[dict[Reason, Earliest]]("the first pairs of each reason", dict)
MOST_SHOWN, _LONGEST = 5, 600


class Pair(NamedTuple):
    """A dropped prompt, and the prompt or the benchmark's item that it is like."""

    position: int
    text: str
    kind: Kind
    source: str  # in words, where the other is
    other: int | str  # its position, or its text


def excerpts(batch: pa.RecordBatch, rows: np.ndarray) -> list[str]:
    return list(map(excerpt, to_python(words.prompts_in(batch.take(rows), "", messages.USER))))


def excerpt(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} [\u2026]"
