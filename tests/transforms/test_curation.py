"""The curating transforms, on a user's own rows."""

import apache_beam as beam
import pytest

from rollsift import transforms as t
from tests.support import column
from tests.transforms.beam import run

ROWS = [{"prompt": "a cat", "url": "a", "n": 1}] * 3 + [
    {"prompt": f"a dog in room {n}", "url": "b", "n": n} for n in range(4)
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        (t.CurateSettings(near_dedupe=0.9), [0, 1, 1, 2, 3]),
        (t.CurateSettings(max_per={"url": 2}, best_by="n"), [1, 1, 2, 3]),
    ],
)
def test_equal_rows_are_told_apart(settings, kept):
    seen = run(lambda pipeline: pipeline | beam.Create(ROWS) | t.CuratePrompts(settings))
    assert sorted(column(seen.kept, "n")) == kept
    assert len(seen.rejected) == len(ROWS) - len(kept)


def test_rows_are_filtered_and_split():
    stages = t.FilterRows(t.WhereSettings(where="n > 0"))
    stages |= t.SplitRows(t.SplitSettings(test_size=1, split_by="url"))
    seen = run(lambda pipeline: pipeline | beam.Create(ROWS) | stages)
    assert seen.reasons() == ["filtered_out"]
    assert len({(row["url"], row["split"]) for row in seen.kept}) == 2
    assert set(column(seen.kept, "split")) == {"train", "test"}
