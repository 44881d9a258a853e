import pytest

from tests.readers.reading import set_sizes


@pytest.fixture(params=[1 << 20, 1], ids=["one block", "a block a row"])
def any_blocks(request, monkeypatch):
    """Only the first row is sampled, so the others come as a surprise, together or singly."""
    set_sizes(monkeypatch, SAMPLE=1, BLOCK=request.param)
