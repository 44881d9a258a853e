"""The number of each rollout that the filters look at."""

import numpy as np
import pyarrow as pa

from rollsift.data import columns, fields, rare_entries
from rollsift.data.numeric import as_floats

DEFAULT_METRIC = "metric_for_dapo"
ROUNDING = 1e-12  # 0.7 + 0.1 is not quite 0.8


def reaches(values: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    return values >= least - ROUNDING * np.abs(least)


def returned(batch: pa.RecordBatch, name: str) -> list[pa.Array]:
    """Returns the entries of this name that the rewards returned."""
    return list(rare_entries.values_of(batch, name, prefixed=True).values())


def first_number(sources: list[pa.Array], otherwise: np.ndarray) -> np.ndarray:
    """Returns each row's first number among the sources, or else `otherwise`.

    It goes row by row, so that it does not matter which rows share a batch.
    """
    for values in map(as_floats, reversed(sources)):
        otherwise = np.where(np.isnan(values), otherwise, values)
    return otherwise


def metric_of(batch: pa.RecordBatch, name: str | None) -> tuple[str, np.ndarray]:
    """Returns the metric's name and its values. `name` is --filter_metric."""
    if name is None:
        if fields.find(batch.schema, DEFAULT_METRIC):
            return metric_of(batch, DEFAULT_METRIC)
        name, total = metric_of(batch, columns.REWARD)
        return name, first_number(returned(batch, DEFAULT_METRIC), total)
    if name == columns.REWARD:
        held_in = columns.UNPENALISED if columns.UNPENALISED in batch.schema.names else name
        return name, as_floats(fields.require(batch, held_in, "the filter"))
    if name in columns.reward_weights(batch.schema):
        return name, as_floats(batch[columns.reward_column(name)])
    # A function may yet return an entry of this name, so only without one is it an error now.
    if any(columns.marked(field, columns.CALLED) for field in batch.schema):
        column = fields.lookup(batch, name)
    else:
        column = fields.require(batch, name, "--filter_metric")
    sources = returned(batch, name) + ([] if column is None else [column])
    return name, first_number(sources, np.full(batch.num_rows, np.nan))


def graders(schema: pa.Schema) -> dict[str, float]:
    """Returns each reward's weight, leaving out named scores and the length penalty."""
    parts = columns.reward_parts(schema)
    weights = [each for each in columns.reward_weights(schema).items() if each[0] not in parts]
    return dict(weights[:-1] if columns.UNPENALISED in schema.names else weights)
