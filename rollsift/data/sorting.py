"""A stable sort of integers, several times as fast as NumPy's."""

import numpy as np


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
