import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rollsift.data.texts import is_blank


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_every_sort_of_white_space_is_blank_and_nothing_else_is(kind):
    letters = [chr(code) for code in range(0x3100)]
    spaces = pc.utf8_is_space(pa.array(letters)).to_pylist()
    texts = pa.array(["skipped", None, "", " a", *letters], kind)[1:]
    assert is_blank(texts).tolist() == [True, True, False, *spaces]
