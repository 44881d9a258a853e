"""A stable sort of integers, several times as fast as NumPy's, and rows put in such an order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def order_by(*keys: np.ndarray) -> np.ndarray:
    """Returns the rows' order by the first key, then by the next, and at last as they stand."""
    if (keys[0][:-1] < keys[0][1:]).all():
        return np.arange(len(keys[0]))
    order = None
    for key in reversed(keys):
        if (key != key[0]).any():
            order = _order(key) if order is None else order[_order(key[order])]
    return np.arange(len(keys[0])) if order is None else order


def _order(key: np.ndarray) -> np.ndarray:
    """Returns the stable order of one key.

    Only NumPy's unstable sort of values is vectorised, so each value carries its index.
    """
    bits = len(key).bit_length()
    above_least = key.astype(np.uint64) - key.min().astype(np.uint64)
    lost = max(0, int(above_least.max()).bit_length() + bits - 64)
    packed = above_least >> lost << bits | np.arange(len(key), dtype=np.uint64)
    packed.sort()
    order = (packed & ((1 << bits) - 1)).view(np.int64)
    # What the lost bits leave out of order is little, and a merge sort then takes one pass.
    return order[key[order].argsort(kind="stable")] if lost else order


def reordered(batches: list[pa.RecordBatch], order: np.ndarray) -> pa.RecordBatch:
    """Empties the list into one batch, which has the rows at these places among them all.

    It goes a column at a time, so that only one is held twice, and that one stays in the cache.
    """
    schema, places = batches[0].schema, pa.array(order)
    pieces = list(map(list, zip(*(batch.columns for batch in batches), strict=True)))
    batches.clear()
    return pa.RecordBatch.from_arrays([_taken(own, places) for own in pieces], schema=schema)


def _taken(pieces: list[pa.Array], places: pa.Array) -> pa.Array:
    """Empties the list into the values at these places."""
    whole = pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]
    pieces.clear()
    if whole.null_count == len(whole):  # as in a deferred column
        return pa.nulls(len(places), whole.type)
    return pc.take(whole, places, boundscheck=False)
