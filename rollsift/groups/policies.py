"""Notices groups that hold the responses of more than one model or checkpoint."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import fields
from rollsift.data.conversion import as_text
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic

POOLED = Statistic[set[tuple[str, str, str]]]("columns with two policies in one group", set)
_COLUMNS = ("checkpoint", "ckpt", "model", "model_name", "model_id", "model_path", "policy")


def pooled_policies(batch: pa.RecordBatch, groups: Groups) -> set[tuple[str, str, str]]:
    """Returns each column that names two policies in one group, with the first two such names."""
    found = set()
    for column, values in fields.present(batch, *_COLUMNS):
        if pa.types.is_nested(values.type) or values.null_count == len(values):
            continue
        rows = np.flatnonzero(values.is_valid())
        names, group = as_text(values.take(rows)), groups.of_row[rows]
        differs = np.asarray(pc.not_equal(names[1:], names[:-1]).fill_null(False))
        if len(at := np.flatnonzero(differs & (group[1:] == group[:-1]))):
            pairs = pa.table({"a": names.take(at), "b": names.take(at + 1)})
            distinct = pairs.group_by(["a", "b"]).aggregate([]).to_pylist()
            one, other = min(sorted(pair.values()) for pair in distinct)
            found.add((column, one, other))
    return found
