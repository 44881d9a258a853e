"""DAPO's penalty for a response that runs into the last tokens before the limit."""

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields
from rollsift.data.numeric import as_floats
from rollsift.errors import UserError
from rollsift.rewards.inputs import Inputs, stored_ids
from rollsift.rewards.reward import StoredReward
from rollsift.rewards.scores import RewardScores
from rollsift.settings.score import ScoreSettings

_ROWS_AT_ONCE = 1024
_NO_LENGTH = (
    "--overlong_limit needs each response's length in tokens: a response_length column, "
    "token ids, or --tokenizer NAME to count them"
)


class Overlong(StoredReward):
    """The penalty as a reward, which --overlong_limit adds and --reward does not name."""

    is_penalty = True

    def scores(self, batch: pa.RecordBatch, settings: ScoreSettings) -> RewardScores:
        assert settings.overlong_limit
        buffer = settings.overlong_buffer or max(1, settings.overlong_limit // 5)
        over = _token_counts(batch, settings.tokenizer) - (settings.overlong_limit - buffer)
        return RewardScores(np.minimum(0.0, -over / buffer * settings.overlong_factor) + 0.0)


def _token_counts(batch: pa.RecordBatch, tokenizer: str | None) -> np.ndarray:
    stored = fields.lookup(batch, columns.RESPONSE_LENGTH)
    counts = np.full(batch.num_rows, np.nan) if stored is None else as_floats(stored).copy()
    if stored is None and not (tokenizer or stored_ids(batch) or fields.is_blank(batch)):
        raise UserError(_NO_LENGTH)
    unknown = np.flatnonzero(~np.isfinite(counts))
    for start in range(0, len(unknown), _ROWS_AT_ONCE):
        rows = unknown[start : start + _ROWS_AT_ONCE]
        ids = Inputs(batch, rows.tolist(), tokenizer)["response_ids"]
        if None in ids:
            raise UserError(_NO_LENGTH)
        counts[rows] = list(map(len, ids))
    return counts
