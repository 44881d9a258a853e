"""A row's values do not depend on the rows around it."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollsift.data import sizes
from rollsift.trainer import PromptDataset, RolloutDataset, ScoringPool
from tests.readers.reading import read, read_prompts, set_sizes
from tests.support import (
    SHARED,
    by_response,
    column,
    exactly,
    needs_sandbox,
    needs_shared,
    write_jsonl,
    write_reward,
)

ECHO = """
    import json

    def echo(completions, solution, extra_info, x, y, log_extra, **columns):
        seen = zip(solution, extra_info, x, y)
        log_extra("seen", [json.dumps(each, sort_keys=True) for each in seen])
        return list(map(len, completions))
"""
PLAIN = [None, True, False, 0, 3, 3.0, 0.5, -(2**62), 2**70, "3", "x", "", "{}", "null"]


def anything(rng, depth=0):
    form = rng.choice(["plain", "plain", "list", "object"] if depth < 3 else ["plain"])
    if form == "list":
        return [anything(rng, depth + 1) for _ in range(rng.randrange(3))]
    if form == "object":
        return {key: anything(rng, depth + 1) for key in rng.sample("abc", rng.randrange(3))}
    return rng.choice(PLAIN)


def random_rows(rng, count):
    """Runs of like values, so that blocks and files get types of their own, which then meet."""
    kinds = [
        *(lambda: rng.randrange(9), lambda: rng.choice([1, 0.5]), lambda: anything(rng)),
        *(lambda: [rng.choice([1, 0.5])], lambda: {"a": rng.choice([1, 0.5])}, lambda: "text"),
    ]
    rows = []
    for number in range(count):
        if not number % 8:
            makers = {name: rng.choice(kinds) for name in ("ground_truth", "x", "y", "z")}
        row = {name: make() for name, make in makers.items() if name != "z" or rng.random() < 0.5}
        extra = {key: anything(rng, 1) for key in rng.sample("abc", rng.randrange(3))}
        rows.append(
            {"prompt": f"p{number % 5}", "response": f"r{number}", "extra_info": extra} | row
        )
    return rows


def as_seen(row):
    return exactly([row[name] for name in ("ground_truth", "extra_info", "x", "y")])


def inputs_of(found, rows):
    """The written rows in the input's order, without the columns that a run adds."""
    names, written = {name for row in rows for name in row}, {row["response"]: row for row in found}
    return [{k: v for k, v in written[row["response"]].items() if k in names} for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_reward_and_json_output_get_each_value_as_written(rollsift, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = random_rows(rng, 48)
    set_sizes(monkeypatch, SAMPLE=rng.choice([1, 9999]), BLOCK=rng.choice([600, 9999]), RANGE=2000)
    for start in range(0, 48, 16):
        write_jsonl(tmp_path / f"in{start}.jsonl", rows[start : start + 16])
    run = rollsift(
        *("run", "--rollouts", tmp_path / "in*", "--k", "all", "--output_format", "jsonl"),
        *("--reward", f"{write_reward(tmp_path, ECHO)}:echo", "--group_by", "prompt"),
    )
    assert by_response(run.data, "seen") == {row["response"]: as_seen(row) for row in rows}
    assert exactly(inputs_of(run.data, rows)) == exactly(rows)
    trained_on = [row for batch in RolloutDataset(run.folder, groups_per_batch=1) for row in batch]
    assert exactly(inputs_of(trained_on, rows)) == exactly(rows)


@pytest.mark.parametrize("seed", range(10))
def test_a_dataset_gives_each_value_as_written(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = [row | {"prompt": row["response"]} for row in random_rows(rng, 32)]
    set_sizes(monkeypatch, SAMPLE=rng.choice([1, 9999]), BLOCK=rng.choice([600, 9999]), RANGE=2000)
    dataset = PromptDataset(write_jsonl(tmp_path / "a.jsonl", rows), batch_size=4)
    assert exactly(inputs_of([row for batch in dataset for row in batch], rows)) == exactly(rows)


def test_a_scoring_pool_gives_the_callers_own_values(tmp_path):
    rows = random_rows(random.Random(0), 40)
    names = ("ground_truth", "extra_info", "x", "y")
    with ScoringPool(f"{write_reward(tmp_path, ECHO)}:echo", num_processes=1) as pool:
        for part in (rows, rows[:8], rows[8:9]):
            given = {name: column(part, name) for name in names}
            scores = pool.score(column(part, "response"), prompts=column(part, "prompt"), **given)
            assert scores.columns["seen"] == list(map(as_seen, part))


@pytest.mark.slow
def test_regular_columns_keep_their_types_in_parquet(run):
    row = {"prompt": "p", "ids": [1, 2], "info": {"index": 1, "tags": ["a"]}, "flag": True}
    rows = [row | {"response": "a", "score": 1}, row | {"response": "b", "score": 0.5, "rare": 1}]
    schema = pq.read_schema(next((run(rows).folder / "data").iterdir()))
    assert [schema.field(name).type for name in ("ids", "info", "flag", "score", "rare")] == [
        pa.list_(pa.int64()),
        pa.struct({"index": pa.int64(), "tags": pa.list_(pa.string())}),
        *(pa.bool_(), pa.float64(), pa.int64()),
    ]


@pytest.mark.slow
@needs_sandbox
def test_integer_tests_stay_integers_beside_those_of_floats(run):
    tests = [{"inputs": [[3]], "outputs": [3]}, {"inputs": [[0.5]], "outputs": [0.25]}]
    programs = ["def f(n): return len(range(n))", "def f(x): return x / 2"]
    rows = [
        {"prompt": program, "response": program, "ground_truth": {"fn_name": "f"} | gold}
        for program, gold in zip(programs, tests, strict=True)
    ]
    found = run(rows, "--reward", "code", "--k", "all", "--keep_order").data
    assert column(found, "reward") == [1, 1]
    golds = [json.loads(row["ground_truth"]) for row in found]
    assert exactly(golds) == exactly(column(rows, "ground_truth"))


def test_keys_that_vary_at_two_levels_take_room_by_the_size_of_the_input(tmp_path):
    rng = random.Random(0)
    infos = ({f"a{rng.randrange(200)}": {f"b{rng.randrange(200)}": n}} for n in range(2000))
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "p", "extra_info": i} for i in infos])
    assert read_prompts(path).batch.nbytes < 3 * path.stat().st_size


@pytest.mark.slow
def test_our_own_columns_do_not_count_against_the_limit(run):
    wide = {f"c{n}": n for n in range(sizes.MOST_COLUMNS - 3)}
    rows = [{"prompt": "p", "response": "r", "score": score} | wide for score in (0, 1)]
    assert column(run(rows).data, "c1996") == [1996, 1996]


def test_a_column_of_json_that_holds_none_costs_its_row(tmp_path):
    texts = pa.array(['{"a": 1}', "1, 2", "{", None]).cast(pa.json_())
    table = pa.table({"prompt": ["p"] * 4, "response": list("abcd"), "x": texts})
    pq.write_table(table, tmp_path / "a.parquet")
    found = read(tmp_path / "a.parquet")
    assert found["x"] == [{"a": 1}, None]
    assert found.reasons == [(2, "malformed_row"), (3, "malformed_row")]


@needs_shared
def test_genevals_requirements_come_back_as_written(rollsift):
    path = SHARED / "data/captions/geneval.jsonl"
    rows = list(map(json.loads, path.read_text().splitlines()))
    run = rollsift("prompts", "--prompts", path, "--output_format", "jsonl", "--keep_order")
    assert exactly(run.data) == exactly(rows)
