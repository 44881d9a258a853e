import numpy as np
import pyarrow as pa
import pytest

from rollsift.data.arrow_types import JSON
from rollsift.data.slicing import cuts_by_bytes, joined, row_bytes

LONG = "x" * 10_000


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["a", None, LONG, ""]),
        pa.array([b"a", None, LONG.encode(), b""], pa.large_binary()),
        pa.array(["1", None, f'"{LONG}"', "2"], JSON),
        pa.array([[1], None, [7] * 2500, []], pa.list_(pa.int32())),
        pa.array([[[1.0]], None, [[0.5] * 625] * 2, [None]]),
        pa.array([[{"content": "a"}], None, [{"content": LONG}, None], []]),
        pa.array([{"bytes": b"a"}, None, {"bytes": LONG.encode()}, {"bytes": None}]),
        pa.array([{"k": "a"}, None, {"k": LONG}, {}], pa.map_(pa.string(), pa.string())),
    ],
    ids=lambda values: str(values.type),
)
def test_a_large_value_weighs_on_its_own_row(values):
    batch = pa.record_batch({"values": values, "number": range(4), "none": pa.nulls(4)})
    assert row_bytes(batch[1:]).tolist() == pytest.approx([0, 10_000, 0], abs=60)


def test_a_large_item_does_not_hide_behind_small_ones():
    assert cuts_by_bytes(np.array([4, 4, 4, 1, 100, 1, 1]), 10).tolist() == [0, 2, 4]


def test_only_neighbours_with_the_same_columns_are_joined():
    numbers, texts = pa.record_batch({"a": range(1000)}), pa.record_batch({"a": ["x"]})
    found = joined([numbers, numbers, numbers, texts, texts, numbers], 20_000)
    assert list(map(len, found)) == [2000, 1000, 2, 1000]
