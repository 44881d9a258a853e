"""Rows and functions that exist only in the caller's memory."""

import functools
import os

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rollsift
from rollsift.errors import RunError, UserError
from tests.support import by_response, column, scored, write_jsonl

ROWS = [
    row | {"extra_info": {"tags": ["x"], "n": 2**53 + 1}}
    for row in scored(a=[1, 0, 3], b=[2, 2], c=[0, 5])
]


def rows_of(result):
    return result.data.to_table().to_pylist()


def dataset(rows):
    import datasets

    return datasets.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1])


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    file = write_jsonl(tmp_path_factory.mktemp("file") / "r.jsonl", ROWS)
    return rows_of(rollsift.run(rollouts=file, k=1))


@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, dataset])
def test_rows_in_memory_give_what_their_file_does(form, from_a_file):
    result = rollsift.run(rollouts=form(ROWS), k=1)
    assert rows_of(result) == from_a_file
    assert sorted(column(from_a_file, "response")) == ["a1", "a2", "c0", "c1"]
    assert f"Rollouts, from the {type(form(ROWS)).__name__}" in str(result)


def test_a_named_index_is_a_column_and_a_missing_value_is_counted():
    prompts = pd.DataFrame({"caption": ["a cat", None]}, pd.Index(["v1", "v2"], name="videoID"))
    rollouts = [
        {"videoID": v, "response": r, "score": len(r)} for v in prompts.index for r in ("x", "yy")
    ]
    result = rollsift.run(prompts=prompts, rollouts=rollouts)
    assert by_response(rows_of(result), "prompt") == {"x": "a cat", "yy": "a cat"}
    lost = result.rejects.to_table().select(["source_file", "source_row", "reason"]).to_pylist()
    assert sorted(tuple(row.values()) for row in lost) == [
        ("<DataFrame of prompts>", 2, "empty_prompt"),
        ("<list of rollouts>", 3, "no_prompt"),
        ("<list of rollouts>", 4, "no_prompt"),
    ]


def test_lambdas_closures_and_objects_are_rewards_in_other_processes():
    here, table = os.getpid(), {"a": 10, "b": 20, "c": 30}

    class Lookup:
        def __call__(self, prompt, response):
            return table[prompt]

    rewards = {
        "apart": lambda response: os.getpid() != here,
        "looked_up": Lookup(),
        "scaled": functools.partial(lambda response, by: by * int(response[1]), by=0.5),
        "stored": "column:score",
    }
    result = rollsift.run(rollouts=ROWS, reward=rewards, k="all")
    (row,) = (row for row in rows_of(result) if row["response"] == "c1")
    assert [row[f"reward_{name}"] for name in rewards] == [1, 30, 0.5, 5]
    assert result.manifest["config"]["reward"]["apart"] == "<lambda>"


def test_a_closure_that_hangs_is_killed_and_a_warning_says_so():
    def reward(response):
        return 9**9**9 if response == "a2" else int(response[1])

    with pytest.warns(UserWarning, match="1 of 7 reward calls failed") as caught:
        result = rollsift.run(rollouts=ROWS, reward=reward, timeout=0.5)
    assert caught[0].filename == __file__
    assert result.manifest["rollouts"]["rejected"] == {"reward_timeout": 1}
    assert "Warning: 1 of 7" in str(result)


def test_a_frame_and_a_closure_are_resumed_unless_either_has_changed(tmp_path):
    def reward_with(bonus):
        def reward(response):
            with open(tmp_path / "calls", "a") as calls:
                print(response, file=calls)
            assert response[0] == "a" or (tmp_path / "mended").exists()
            return int(response[1]) + bonus

        return reward

    rows = scored(a=[0, 0], **{name: [0] * 10 for name in "bcd"})
    run = functools.partial(rollsift.run, output=tmp_path / "out", k="all", max_failure_rate=0.9)
    with pytest.raises(RunError, match="AssertionError"):
        run(rollouts=pd.DataFrame(rows), reward=reward_with(1))
    with pytest.raises(UserError, match="the reward code <reward> has changed"):
        run(rollouts=pd.DataFrame(rows), reward=reward_with(2))
    with pytest.raises(UserError, match="<DataFrame of rollouts> has changed"):
        run(rollouts=pd.DataFrame(rows[::-1]), reward=reward_with(1))
    (tmp_path / "mended").touch()
    result = run(rollouts=pd.DataFrame(rows), reward=reward_with(1))
    assert result.manifest["rollouts"]["kept"] == 32
    assert (tmp_path / "calls").read_text().split().count("a1") == 1
