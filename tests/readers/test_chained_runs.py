"""What one run writes as Parquet, the next reads as the first was given it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.readers.reading import put, read_prompts, set_sizes
from tests.support import column, exactly, write_jsonl, write_reward

TARGETS = [24, 2.5, 3.0, None, -7] * 20


@pytest.mark.slow
@pytest.mark.parametrize("targets", [TARGETS, [[1, 2.5], None, [], [3.0, 4]] * 25])
def test_integers_among_floats_stay_integers_through_parquet(
    rollsift, tmp_path, monkeypatch, targets
):
    set_sizes(monkeypatch, BUCKET=1000, RANGE=1000, BLOCK=500)
    rows = [{"prompt": f"q{n}", "target": target} for n, target in enumerate(targets)]
    first = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows))
    second = rollsift("prompts", "--prompts", first.folder)
    assert exactly(read_prompts(second.folder).rows) == exactly(rows)
    (shard,) = (second.folder / "data").iterdir()
    assert pq.ParquetFile(shard).num_row_groups > 1
    assert pq.read_schema(shard).names == ["prompt", "target"]
    assert pq.read_schema(shard).field("target").type in (pa.float64(), pa.list_(pa.float64()))


def test_a_copy_in_another_order_takes_no_note_of_the_original(rollsift, tmp_path):
    rows = [{"prompt": "q", "target": target} for target in (24, 2.5, 3.0)]
    first = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows))
    pq.write_table(pq.read_table(first.folder / "data").take([2, 1, 0]), tmp_path / "c.parquet")
    assert exactly(read_prompts(tmp_path / "c.parquet")["target"]) == "[3.0, 2.5, 24.0]"


@pytest.mark.parametrize("output_format", ["parquet", "jsonl"])
def test_so_do_those_of_a_csv_file(rollsift, tmp_path, output_format):
    source = put(tmp_path / "p.csv", "prompt,target\na,24\nb,2.5\nc,3.0\nd,\ne,-7\n")
    first = rollsift("prompts", "--prompts", source, "--output_format", output_format)
    assert exactly(read_prompts(first.folder)["target"]) == exactly(TARGETS[:5])


@pytest.mark.slow
def test_the_next_runs_reward_gets_the_integer(rollsift, run, tmp_path):
    rows = [
        {"prompt": f"q{target}", "response": response, "target": target, "score": score}
        for target in (24, 2.5)
        for score, response in enumerate(("no", str(target)))
    ]
    source = "def f(completions, target, **_):\n"
    source += "    return [c == str(t) for c, t in zip(completions, target)]"
    reward = write_reward(tmp_path, source)
    second = rollsift("run", "--rollouts", run(rows).folder, "--reward", f"{reward}:f")
    assert column(second.data, "reward") == column(second.data, "score")
    assert len(second.data) == 4
