"""The `column:FIELD` and `vector:FIELD` rewards, which are stored with the rollouts."""

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import as_text, from_python, to_python
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Reason
from rollsift.errors import UserError
from rollsift.rewards.results import LARGEST_SCORE, Failure
from rollsift.rewards.reward import Reward, StoredReward
from rollsift.rewards.scores import RewardScores
from rollsift.settings.score import ScoreSettings

USUAL_COLUMNS = ("rm_scores", "reward", "score")


class Column(StoredReward):
    """A score for each rollout, or a list of scores for its tokens, which are summed."""

    def scores(self, batch: pa.RecordBatch, settings: ScoreSettings) -> RewardScores:
        return from_column(batch, self)


class Vector(Column):
    """A list of scores for each rollout, one for each timestep."""

    is_vector = True


def default_spec(batch: pa.RecordBatch) -> str:
    path = fields.find_any(batch.schema, USUAL_COLUMNS)
    if path or fields.is_blank(batch):
        return f"column:{path[0] if path else columns.REWARD}"
    if columns.DATA_SOURCE in batch.schema.names:
        return "auto"
    numeric = [f.name for f in batch.schema if _holds_numbers(f)]
    raise UserError(
        f"there is no --reward, and no stored {', '.join(USUAL_COLUMNS[:-1])} or "
        f"{USUAL_COLUMNS[-1]} column. Give --reward, as math, FILE.py:FUNCTION or column:NAME. "
        f"The numeric and boolean columns are: {', '.join(numeric) or 'none'}"
    )


def _holds_numbers(field: pa.Field) -> bool:
    if columns.marked(field, columns.OURS) or columns.marked(field, columns.PROSE):
        return False
    inner = field.type.value_type if arrow_types.is_list(field.type) else field.type
    return arrow_types.is_number(inner) or columns.marked(field, columns.UNTYPED)


def from_column(batch: pa.RecordBatch, reward: Reward) -> RewardScores:
    def is_marked(mark: bytes) -> bool:
        return bool(
            fields.find((f for f in batch.schema if columns.marked(f, mark)), reward.target)
        )

    is_vector = reward.is_vector
    stored = fields.require(batch, reward.target, "--reward")
    if arrow_types.is_json(stored.type):  # a score here, and a list of them there
        plain = to_python(stored)
        if any(type(value) is list for value in plain):
            stored = from_python([v if v is None or type(v) is list else [v] for v in plain])
    is_list = arrow_types.is_list(stored.type)
    inner = stored.type.value_type if is_list else stored.type
    no_vector = is_vector and not is_list and inner != pa.null()
    if is_marked(columns.PROSE) or no_vector or pa.types.is_nested(inner):
        wanted = "a list of numbers" if is_vector else "a number"
        raise UserError(
            f"the reward column {reward.target!r} holds {arrow_types.describe(stored.type)}, "
            f"not {wanted} for each rollout. Name another with --reward column:FIELD"
        )
    if is_marked(columns.NOT_SPLIT):
        raise UserError(
            f"the reward column {reward.target!r} does not hold one score for each response: "
            "in some rows it is shorter or longer than the list of responses"
        )
    vectors = None
    if is_list:
        lengths, items = arrow_types.lengths_of(stored), as_floats(arrow_types.items_of(stored))
        row, place = arrow_types.places_of(lengths)
        values = np.full(len(lengths), np.nan)
        if is_vector:
            values[row[place == 0]] = items[place == 0]
            broken = row[~(np.abs(items) <= LARGEST_SCORE)]
            vectors = arrow_types.make_lists(pa.array(items), lengths)
        else:
            values[lengths > 0] = np.bincount(row, items, len(lengths))[lengths > 0]
            broken = row[np.isinf(items)]
        values[broken] = np.inf
    else:
        values = as_floats(stored)
    invalid = np.flatnonzero(np.abs(values) > LARGEST_SCORE)
    shown = as_text(stored.take(invalid)).to_pylist()
    failures = {
        row: Failure(Reason.REWARD_INVALID, "", f"the stored {text[:80]!r} is not a score")
        for row, text in zip(invalid.tolist(), shown, strict=True)
    }
    return RewardScores(
        np.where(np.abs(values) > LARGEST_SCORE, np.nan, values), failures, vectors=vectors
    )
