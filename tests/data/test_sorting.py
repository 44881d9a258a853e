import numpy as np
import pytest

from rollsift.data.sorting import order_by

EXTREMES = {
    np.uint64: [0, 1, 2, 2**40, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1],
    np.int64: [-(2**63), -(2**63) + 1, -1, 0, 1, 2**63 - 2, 2**63 - 1],
    np.int32: [-3, 0, 1, 2**31 - 1],
    np.uint8: [7],
}


@pytest.mark.parametrize("rows", [0, 1, 2, 64, 1000])
def test_rows_are_ordered_as_python_orders_tuples(rows):
    rng, kinds = np.random.default_rng(rows), list(EXTREMES)
    for _ in range(30):
        chosen = [kinds[n] for n in rng.integers(0, len(kinds), rng.integers(1, 4))]
        keys = [rng.choice(np.array(EXTREMES[kind], kind), rows) for kind in chosen]
        expected = sorted(range(rows), key=lambda row: [int(key[row]) for key in keys])
        assert order_by(*keys).tolist() == expected
