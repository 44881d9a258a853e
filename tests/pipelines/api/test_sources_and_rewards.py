"""Rows and functions that exist only in the caller's memory."""

import functools
import os
import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollsift
from rollsift.data import sizes
from rollsift.data.reasons import Kind
from rollsift.errors import RunError, UserError
from rollsift.readers import frames
from rollsift.rewards.plan import ScorePlan
from rollsift.storage.paths import StoragePath
from rollsift.transforms import ScoreSettings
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


@pytest.mark.slow
@pytest.mark.parametrize("form", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, dataset])
def test_rows_in_memory_give_what_their_file_does(form, from_a_file):
    result = rollsift.run(rollouts=form(ROWS), k=1)
    assert rows_of(result) == from_a_file
    assert sorted(column(from_a_file, "response")) == ["a1", "a2", "c0", "c1"]
    assert f"Rollouts, from the {type(form(ROWS)).__name__}" in str(result)


@pytest.mark.parametrize("count", [0, 50])
def test_a_polars_frame_is_copied_block_by_block_with_its_types(monkeypatch, tmp_path, count):
    monkeypatch.setattr(sizes, "BLOCK", 400)
    frame = pl.DataFrame(
        {
            "prompt": [f"prompt number {n}" for n in range(50)],
            "kind": pl.Series([f"k{n // 7}" for n in range(50)], dtype=pl.Categorical),
            "turns": [[{"said": f"s{n}"}] * (n % 3) or None for n in range(50)],
        }
    )[:count]
    copy = pq.ParquetFile(frames.stage(frame, Kind.PROMPT, StoragePath.of(tmp_path)).location.path)
    assert copy.read().to_pylist() == frame.to_dicts()
    assert copy.schema_arrow.names == frame.columns
    assert (copy.num_row_groups > 2) == bool(count)


def test_a_polars_column_that_arrow_lacks_is_named():
    frame = pl.DataFrame({"prompt": ["p"], "id": pl.Series([1], dtype=pl.Int128)})
    with pytest.raises(UserError, match="'id' is of the type Int128"):
        rollsift.prompts(prompts=frame)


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_closure_that_hangs_is_killed_and_a_warning_says_so():
    def reward(response):
        return 9**9**9 if response == "a2" else int(response[1])

    with pytest.warns(UserWarning, match="1 of 7 reward calls failed") as caught:
        result = rollsift.run(rollouts=ROWS, reward=reward, timeout=0.5)
    assert caught[0].filename == __file__
    assert result.manifest["rollouts"]["rejected"] == {"reward_timeout": 1}
    assert "Warning: 1 of 7" in str(result)


@pytest.mark.slow
def test_a_closure_is_resumed_on_a_frame_in_another_order_unless_its_values_differ(tmp_path):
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
    (tmp_path / "mended").touch()
    with pytest.raises(UserError, match="--resume"):
        run(rollouts=pd.DataFrame(rows), reward=reward_with(1))
    result = run(rollouts=pd.DataFrame(rows[::-1]), reward=reward_with(1), resume=True)
    with pytest.raises(UserError, match="holds a finished run"):  # a frame has no version
        run(rollouts=pd.DataFrame(rows[::-1]), reward=reward_with(1), resume=True)
    assert result.manifest["rollouts"]["kept"] == 32
    assert (tmp_path / "calls").read_text().split().count("a1") == 1
    with pytest.warns(UserWarning, match="Nothing in --reuse matched"):
        other = rollsift.run(rollouts=rows, reward=reward_with(2), k="all", reuse=result)
    assert other.manifest["reward"]["mean"] == pytest.approx(result.manifest["reward"]["mean"] + 1)


@pytest.mark.slow
def test_a_dataset_gives_its_objects_and_its_transform(tmp_path):
    import datasets

    rows = [row | {"extra_info": {f"n{n}": n}} for n, row in enumerate(scored(a=[0, 0]))]
    features = datasets.Dataset.from_list(rows).features
    stored = datasets.Dataset.from_list(
        rows, datasets.Features(features, extra_info=datasets.Json())
    )
    doubled = stored.with_transform(
        lambda some: some | {"response": [r * 2 for r in some["response"]]}
    )
    for source, expected in ((stored, {"a0": 0, "a1": 1}), (doubled, {"a0a0": 0, "a1a1": 1})):
        result = rollsift.run(
            rollouts=source, reward=lambda response, extra_info: extra_info.get("n1", 0)
        )
        assert by_response(rows_of(result), "reward") == expected


def test_pandas_own_nulls_are_missing_in_a_list_of_rows_too():
    frame = pd.DataFrame(scored(a=[1, 0, 2])).convert_dtypes()
    frame.loc[2, "response"], frame["at"] = pd.NA, pd.to_datetime(["2020-01-01", None, None])
    result = rollsift.run(rollouts=list(frame.itertuples(index=False)))
    assert by_response(rows_of(result), "at") == {"a0": pd.Timestamp("2020-01-01"), "a1": None}
    assert result.manifest["rollouts"]["rejected"] == {"no_response": 1}


def test_what_a_closure_holds_is_in_the_job_only_when_that_goes_to_a_cluster():
    table = os.urandom(1 << 20)
    settings = ScoreSettings(reward=lambda response: len(table))
    plan = ScorePlan(settings, "cpu")
    assert len(pickle.dumps(plan)) < len(table) / 10
    plan.send_away(lambda path: False)
    assert len(pickle.dumps(plan)) > len(table)
    result = rollsift.run(rollouts=scored(a=[0]), reward=settings.reward)
    assert column(rows_of(result), "reward") == [len(table)]
