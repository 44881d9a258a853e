"""Reads the column that says whether each rollout passed. `groups/passing.py` writes it."""

import numpy as np
import pyarrow as pa

from rollsift.data import columns

# Beside 1 for a pass and 0 for a fail.
UNKNOWN = -1  # it has no deciding score
CUT_OFF = -2  # every rollout of its group was cut off, and none passed

# Jeffreys' prior adds this to both passes and failures: most prompts are very easy or very hard.
PRIOR_COUNT = 0.5


def passed(batch: pa.RecordBatch) -> np.ndarray:
    """Returns 1 for each rollout that passed, 0 for one that failed, and else NaN."""
    marks = _marks(batch)
    return np.where(marks < 0, np.nan, marks)


def in_cut_off_group(batch: pa.RecordBatch) -> np.ndarray:
    """Returns which rollouts are of a group that was cut off whole, before any pass."""
    return _marks(batch) == CUT_OFF


def _marks(batch: pa.RecordBatch) -> np.ndarray:
    return columns.ours(batch, columns.VERDICT).cast(pa.int8()).fill_null(UNKNOWN).to_numpy()
