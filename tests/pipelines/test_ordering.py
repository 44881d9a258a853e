"""--order_by, checked against DuckDB's own ORDER BY."""

import datetime
import random

import apache_beam as beam
import duckdb
import pyarrow as pa
import pytest

import rollsift as api
from rollsift import transforms as t
from rollsift.data import sizes
from rollsift.trainer import PromptDataset, RolloutDataset
from tests.pipelines.test_mixing import problems, rollouts
from tests.support import column, write_jsonl, write_parquet
from tests.transforms.test_repartition import as_a_cluster


def varied(count=300):
    pick = random.Random(0).choice
    return [
        {
            "prompt": f"p{n}" + "!" * pick(range(9)),
            "n": n,
            "rate": pick([None, 0.0, 0.25, -1.5, 1.0]),
            "topic": pick([None, "a" * 20, "a" * 20 + "b", "B", "é", "10", "9"]),
            "long": 2**62 + pick(range(50)),
            "day": datetime.date(2024, 1, pick(range(1, 29))),
        }
        for n in range(count)
    ]


@pytest.mark.parametrize(
    "order",
    [
        "rate desc",
        "rate nulls first, topic desc nulls first",
        "topic, length(prompt) desc",
        "long desc",
        "coalesce(rate, 0) < 0.5, day desc",
    ],
)
def test_the_order_is_that_of_sql_across_all_shards(rollsift, tmp_path, monkeypatch, order):
    monkeypatch.setattr(sizes, "BUCKET", 20_000)
    file = write_parquet(tmp_path / "p.parquet", rows := varied())
    flags = ("--order_by", order, "--num_shards", 4, "--export", "verl,flow_grpo")
    done = rollsift("prompts", "--prompts", file, *flags)
    wanted = duckdb.from_arrow(pa.Table.from_pylist(rows)).order(f"{order}, n").to_arrow_table()
    wanted = wanted["prompt"].to_pylist()
    assert column(done.data, "prompt") == wanted
    assert [row["prompt"][0]["content"] for row in done.rows("export/verl")] == wanted
    assert (done.folder / "export/flow_grpo/train.txt").read_text().split() == wanted
    assert [
        p for batch in PromptDataset(done.folder, batch_size=4) for p in column(batch, "prompt")
    ] == wanted


def test_numbers_in_csv_go_by_their_value(rollsift, tmp_path):
    (tmp_path / "a.csv").write_text("prompt,x\na,10\nb,9\nc,\n")
    (tmp_path / "b.csv").write_text("prompt,x\nd,9.5\ne,-2\n")
    done = rollsift("prompts", "--prompts", tmp_path / "*.csv", "--order_by", "x")
    assert column(done.data, "prompt") == list("ebdac")


def test_a_field_of_mixed_types_is_read_alike_in_every_file(rollsift, tmp_path):
    for name, values in {"a": [10, 2], "b": ["z", "3"], "c": [None, "y", 2.5]}.items():
        write_jsonl(tmp_path / f"{name}.jsonl", [{"prompt": f"p{v}", "x": v} for v in values])
    done = rollsift("prompts", "--prompts", tmp_path / "*.jsonl", "--order_by", "x")
    assert column(done.data, "prompt") == ["p2", "p2.5", "p3", "p10", "py", "pz", "pNone"]


def test_ties_go_by_the_input_or_by_the_seed(rollsift, tmp_path):
    job = ("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", problems(b=9, a=9)))
    shuffled = rollsift(*job, "--shuffle").data
    ordered = rollsift(*job, "--shuffle", "--order_by", "data_source").data
    assert ordered == sorted(shuffled, key=lambda row: row["data_source"])


@pytest.mark.parametrize("width", [1, 200], ids=["text carried", "text deferred"])
def test_groups_go_whole_from_easy_to_hard(rollsift, tmp_path, width):
    rows = [row | {"response": row["response"] * width} for row in rollouts(a=20)]
    flags = ("--order_by", "pass_rate desc", "--keep_order", "--num_shards", 3, "--k", "all")
    done = rollsift("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows), *flags)
    wanted = [n for passes in (3, 2, 1) for n in range(passes, 20, 5) for _ in range(4)]
    assert column(done.data, "quality") == wanted
    batches = RolloutDataset(done.folder, groups_per_batch=1)
    assert [row["quality"] for batch in batches for row in batch] == wanted


@pytest.mark.slow
def test_the_seed_orders_groups_that_tie(run):
    flags = (rollouts(a=40), "--order_by", "pass_rate", "--export", "verl")
    one, other = (run(*flags, "--seed", seed) for seed in (1, 2))
    exported = one.rows("export/verl")
    assert [row["extra_info"]["pass_rate"] for row in exported] == [0.25] * 8 + [0.5] * 8 + [
        0.75
    ] * 8
    assert [row["prompt"][0]["content"] for row in exported] == column(one.data, "prompt")[::4]
    assert column(one.data, "prompt") != column(other.data, "prompt")


@pytest.mark.parametrize(
    ("order", "said"),
    [
        ("quality dsc", "syntax error"),
        ("qualty", "qualty"),
        ("quality limit 3", "more than a list of keys"),
        ("quality; select 1", "more than a list of keys"),
        ("random()", "other rows each time"),
        ("sum(quality)", "cannot be used"),
        ("1", "Name a field"),
        ("prompt collate nocase", "lower("),
        ("[quality]", "not a number"),
        ("reward desc", "reward_mean"),
    ],
)
def test_a_bad_order_is_refused_before_any_work(run, order, said):
    done = run(rollouts(a=2), "--order_by", order, status=2)
    assert said in done.err
    assert not done.folder.exists()


def test_scores_without_a_pass_rate_cannot_be_ordered_by_one(run):
    rows = [row | {"score": n * 7.5} for n, row in enumerate(rollouts(a=5))]
    assert "reward_mean" in run(rows, "--order_by", "pass_rate", status=2).err


@pytest.mark.slow
def test_a_run_that_keeps_nothing_has_an_empty_order(run):
    assert not run(rollouts(a=1), "--order_by", "pass_rate", "--mix", "data_source").data


@pytest.mark.slow
@pytest.mark.parametrize("is_flink", [False, True])
def test_a_cluster_mixes_and_orders_alike(run, monkeypatch, is_flink):
    job = (rollouts(a=40, b=10), "--mix", "data_source", "--order_by", "pass_rate, prompt desc")
    here = run(*job)
    as_a_cluster(monkeypatch, is_flink=is_flink)
    there = run(*job)
    assert (there.data, there.rejects) == (here.data, here.rejects)
    assert len(here.data) == 48


def test_equal_rows_of_a_pipeline_each_have_a_place(tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create(problems(a=3) * 2)
        rows | t.OrderRows(t.OrderSettings(order_by="quality desc")) | t.WriteShards(tmp_path)
    assert api.load(tmp_path).data.to_table()["quality"].to_pylist() == [2, 2, 1, 1, 0, 0]
