import pytest

from rollsift.errors import UserError
from rollsift.transforms import ReadKoalaPrompts, ReadRollouts, ReadSettings
from tests.support import ROOT, column, write_jsonl
from tests.transforms.beam import run


def test_koala_shards_are_read_through_both_bounds():
    read = ReadKoalaPrompts(
        ROOT / "examples/koala", ReadSettings(min_clarity=0.95, min_aesthetic=4.8)
    )
    seen = run(lambda pipeline: pipeline | read)
    assert sorted(column(seen.kept, "videoID")) == ["harbour_0", "kitchen_3", "ridge_1", "tram_7"]
    where = {(r["source_file"][-5], r["source_row"]): r["reason"] for r in seen.rejected}
    out = "score_out_of_range"
    assert where == {
        ("1", 4): out,
        ("1", 5): out,
        ("2", 2): out,
        ("2", 3): "bad_score",
        ("2", 4): out,
    }


def test_each_response_of_a_list_is_a_rollout(tmp_path):
    file = write_jsonl(tmp_path / "r.jsonl", [{"problem": "p", "generations": ["a", None, ""]}])
    seen = run(lambda pipeline: pipeline | ReadRollouts(file))
    assert column(seen.kept, "response") == ["a", ""]
    assert [(r["reason"], r["rollout_id"]) for r in seen.rejected] == [("no_response", "0-1-1")]


def test_a_source_is_checked_when_the_transform_is_built(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        ReadRollouts(tmp_path / "missing.jsonl")
