"""DAPO's penalty for a response that runs into the last tokens before the limit."""

import numpy as np
import pyarrow as pa

from rollsift.errors import UserError
from rollsift.transforms.core import columns, fields, kinds
from rollsift.transforms.core.numeric import as_floats
from rollsift.transforms.core.settings import ScoreSettings
from rollsift.transforms.rewards.inputs import Inputs

_ROWS_AT_ONCE = 1024


def overlong_penalty(batch: pa.RecordBatch, settings: ScoreSettings) -> np.ndarray:
    assert settings.overlong_limit
    buffer = settings.overlong_buffer or max(1, settings.overlong_limit // 5)
    over = _token_counts(batch, settings.tokenizer) - (settings.overlong_limit - buffer)
    return np.minimum(0.0, -over / buffer * settings.overlong_factor) + 0.0


def _token_counts(batch: pa.RecordBatch, tokenizer: str | None) -> np.ndarray:
    stored = fields.lookup(batch, columns.RESPONSE_LENGTH)
    counts = np.full(batch.num_rows, np.nan) if stored is None else as_floats(stored).copy()
    has_ids = any(
        kinds.is_token_ids(columns.optional(batch, n).type)
        for n in ("completion_ids", columns.RESPONSE)
    )
    unknown = np.flatnonzero(~np.isfinite(counts))
    if (
        not tokenizer
        and not has_ids
        and (len(unknown) or (stored is None and not fields.is_blank(batch)))
    ):
        raise UserError(
            "--overlong_limit needs each response's length in tokens: a response_length column, "
            "token ids, or --tokenizer NAME to count them"
        )
    for start in range(0, len(unknown), _ROWS_AT_ONCE):
        rows = unknown[start : start + _ROWS_AT_ONCE]
        counts[rows] = [
            len(ids or ()) for ids in Inputs(batch, rows.tolist(), tokenizer)["response_ids"]
        ]
    return counts
