"""Long texts that no stage reads skip the shuffle. Nothing but the speed may show it."""

import json
import os
import random

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

import rollsift
from rollsift import transforms as t
from rollsift.data import columns, identity, sizes
from rollsift.groups import digests
from rollsift.readers import fetching, plan
from tests.pipelines import test_properties as jobs
from tests.support import column, scored, write_jsonl, write_parquet, write_reward

PADDING = " and so on" * 40


def long(rows):
    return [row | {"response": row["response"] + PADDING} for row in rows]


@pytest.fixture
def fetched(monkeypatch):
    """The blocks that were read a second time."""
    tasks = []
    monkeypatch.setattr(fetching.Rereader, "shaped", spy(fetching.Rereader.shaped, tasks))
    return tasks


def spy(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


@pytest.fixture
def both_ways(rollsift, fetched, monkeypatch):
    def everything(run):
        figures = {k: v for k, v in run.manifest.items() if not k.endswith(("shards", "_files"))}
        figures["config"].pop("output")
        figures["versions"].get("media", {}).pop("time", None)
        page = (run.folder / "report.html").read_text().replace(str(run.folder), "")
        for timed in figures["rewards"].values():
            page = "" if timed.pop("seconds") else page
        tables = repr(run.data), repr(run.groups), run.scores, sorted(map(repr, run.rejects))
        return tables, figures, page

    def compare(source, *flags):
        late = rollsift("run", "--rollouts", source, *flags)
        assert fetched
        fetched.clear()
        monkeypatch.setattr(plan, "_LEAST_TEXT", 10**9)
        assert everything(late) == everything(rollsift("run", "--rollouts", source, *flags))
        assert not fetched
        return late

    return compare


@pytest.mark.slow
@pytest.mark.parametrize("seed", jobs.seeds(2, 6))
def test_random_jobs_give_what_the_reference_gives(both_ways, tmp_path, monkeypatch, seed):
    rng = random.Random(4000 + seed)
    job = jobs.random_job(rng, seed)
    rows = long(jobs.random_rollouts(rng, job))
    files = jobs.write_files(tmp_path / "in", rows, [".parquet", ".jsonl", ".jsonl"], rng)
    if seed % 4:
        jobs.shrink(monkeypatch, rng)
    run = both_ways(tmp_path / "in", *jobs.flags(job), *["--keep_order"] * (seed % 2))
    jobs.check(run, job, files)


@pytest.mark.slow
def test_lists_of_responses_to_chats_keep_their_order(both_ways, tmp_path, monkeypatch):
    rng = random.Random(0)
    rows = [
        {
            "prompt": [{"role": "user", "content": f"question {number % 7}"}],
            "responses": [None if i == 1 else f"{number}.{i}{PADDING}" for i in range(4)],
            "score": [rng.random() for _ in range(4)],
            "rollout_id": number,
        }
        for number in range(14)
    ]
    jobs.shrink(monkeypatch, rng)
    source = write_parquet(tmp_path / "r.parquet", rows, row_group_size=3)
    run = both_ways(source, "--keep_order", "--k", "all")
    places = [(first + later, i) for first in range(7) for later in (0, 7) for i in (0, 2, 3)]
    assert column(run.data, "response") == [f"{n}.{i}{PADDING}" for n, i in places]
    assert column(run.data, "input_rollout_id") == [n for n, _ in places]


@pytest.mark.slow
@pytest.mark.parametrize("remembered", [2, 1024])
def test_each_scattered_group_has_its_prompt(both_ways, tmp_path, monkeypatch, remembered):
    monkeypatch.setattr(digests, "_LEAST_SLOTS", 2)
    monkeypatch.setattr(digests, "_MOST_SLOTS", remembered)
    monkeypatch.setattr(sizes, "BLOCK", 2000)
    rows = [{"prompt": f"q{n % 9}", "response": f"{n}", "score": n % 9 % 2 * n} for n in range(45)]
    run = both_ways(write_parquet(tmp_path / "r.parquet", long(rows)))
    assert column(run.groups, "prompt") == [f"q{n}" for n in range(9)]


@pytest.mark.slow
def test_lines_that_are_no_rows_shift_no_text(both_ways, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "BLOCK", 2000)
    monkeypatch.setattr(sizes, "RANGE", 5000)
    rows = long(scored(**{f"é{n}": [0, 1, 0.5] for n in range(12)}))
    lines = [json.dumps(row, ensure_ascii=n % 2) for n, row in enumerate(rows)]
    for at, odd in ((30, ""), (20, '{"prompt": "cut'), (9, '{"prompt": "p", "response": [{}]}')):
        lines.insert(at, odd)
    (source := tmp_path / "r.jsonl").write_text("\n".join(lines))
    run = both_ways(source, "--k", "1")
    assert run.manifest["rollouts"]["rejected"] == {"malformed_row": 2, "not_selected": 12}
    assert all(row["response"].startswith(row["prompt"]) for row in run.data)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--export", "verl"), ("--test_size", 1), ("--prompts", None)])
def test_a_job_that_reads_only_prompts_defers_the_responses(both_ways, tmp_path, flags):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": p, "level": 1} for p in "ab"])
    source = write_jsonl(tmp_path / "r.jsonl", long(scored(a=[0, 1], b=[1, 0])))
    assert len(both_ways(source, *(flag or prompts for flag in flags)).data) == 4


@pytest.mark.parametrize("looks", [False, True])
def test_a_users_pipeline_defers_text_unless_it_looks_at_the_rows(fetched, tmp_path, looks):
    source = write_jsonl(tmp_path / "r.jsonl", long(scored(a=[0, 1])))
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | t.ReadRollouts(source) | t.GroupRolloutsByPrompt() | t.ScoreRollouts()
        rows | t.ComputeAdvantages() | t.WriteShards(tmp_path / "out")
        if looks:  # even once the writer has been built
            said = rows.kept | beam.FlatMap(lambda batch: batch["response"].to_pylist())
            assert_that(said, equal_to([f"a0{PADDING}", f"a1{PADDING}"]))
    assert bool(fetched) != looks
    assert rollsift.load(tmp_path / "out").data.to_table()["response"].null_count == 0


@pytest.mark.slow
def test_a_grader_is_called_before_the_text_is_left_behind(both_ways, tmp_path):
    rows = [
        {"prompt": prompt, "response": f"{PADDING} \\boxed{{{answer}}}", "ground_truth": gold}
        for answer in ("x+1", "2", "1+x")
        for prompt, gold in (("sum", "x+1"), ("plain", "2"), ("no gold", None))
    ]
    source = write_jsonl(tmp_path / "r.jsonl", rows)
    run = both_ways(source, "--reward", "math", "--keep_order", "--max_failure_rate", 1)
    assert column(run.data, "reward") == [1, 0, 1, 0, 1, 0]
    assert column(run.data, "pred") == ["x+1", "2", "1+x"] * 2
    assert [(group["size"], group["scored"]) for group in run.groups] == [(3, 3), (3, 3), (3, 0)]


def test_the_report_shows_groups_of_which_nothing_was_kept(both_ways, tmp_path):
    run = both_ways(write_parquet(tmp_path / "r.parquet", long(scored(unsolved=[0, 0]))))
    assert not run.data
    assert f"unsolved0{PADDING}" in (run.folder / "report.html").read_text()


def test_an_id_with_two_texts_is_still_noticed(both_ways, tmp_path):
    rows = [row | {"prompt_id": "x"} for row in long(scored(a=[0], b=[1]))]
    run = both_ways(write_parquet(tmp_path / "r.parquet", rows))
    assert column(run.data, "prompt") == ["a", "b"]
    assert "one prompt id has several prompt texts: 1" in run.err


@pytest.mark.slow
def test_a_prompt_with_many_responses_is_not_held_once_for_each(both_ways, tmp_path, monkeypatch):
    rows = [{"prompt": f"{n}" * 5000, "responses": ["r"] * 50, "score": [n] * 50} for n in range(4)]
    monkeypatch.setattr(sizes, "BLOCK", 50_000)
    pieces = []
    monkeypatch.setattr(fetching, "_with_text", spy(fetching._with_text, pieces))
    run = both_ways(write_parquet(tmp_path / "r.parquet", rows), "--k", "all", "--keep_uniform")
    assert len(run.data) == 200
    assert max(batch.nbytes for _, batch in pieces) < 2 * sizes.BLOCK


def test_a_group_too_large_to_write_is_refused(rollsift, fetched, tmp_path, monkeypatch):
    rows = [{"prompt": "p", "response": "r" * 5000, "score": n} for n in range(100)]
    monkeypatch.setattr(sizes, "LARGEST_GROUP", 400_000)
    source = write_parquet(tmp_path / "r.parquet", rows)
    run = rollsift("run", "--rollouts", source, "--k", "all", status=2)
    assert fetched
    assert f"share one key, such as row 1 of {source}" in run.err


@pytest.mark.slow
def test_a_large_integer_in_a_chat_is_not_rounded(both_ways, tmp_path):
    for file, numbers in enumerate([[0.5], [1, 2**60 + 1]]):
        chats = [[{"role": "user", "content": "q", "id": number}] for number in numbers]
        rows = [{"prompt": chat, "response": PADDING, "score": 1} for chat in chats]
        write_parquet(tmp_path / f"{file}.parquet", rows)
    run = both_ways(tmp_path / "*.parquet", "--keep_order")
    ids = [json.loads(row["prompt"][0])["id"] for row in run.data]
    assert list(map(repr, ids)) == ["0.5", "1", "1152921504606846977"]


@pytest.mark.slow
def test_generated_images_do_not_tell_prompts_apart(both_ways, tmp_path):
    rows = [{"prompt_id": n, "prompt": PADDING, "images": f"{n}.png", "score": 1} for n in range(2)]
    run = both_ways(write_parquet(tmp_path / "r.parquet", rows), "--response_field", "images")
    assert "in more than one group: 1 of 1 distinct" in run.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--reward", "column:response"],
        ["--filter_metric", "response"],
        ["--num_examine", "1"],
        ["--export", "dpo"],
        ["--reward", "REWARD"],
    ],
)
def test_a_job_that_reads_the_text_gets_it(rollsift, tmp_path, flags):
    rows = [{"prompt": PADDING, "response": str(n), "score": n} for n in range(2)]
    reward = write_reward(tmp_path, "def f(completions):\n    return list(map(float, completions))")
    flags = [f"{reward}:f" if flag == "REWARD" else flag for flag in flags]
    run = rollsift("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows), *flags)
    assert column(run.data, "reward") == [0, 1]
    assert run.manifest["groups"]["kept"] == 1


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
@pytest.mark.parametrize("change", ["other words", "other prompts", "fewer rows"])
def test_a_file_that_changes_between_the_reads_fails_the_run(
    rollsift, tmp_path, monkeypatch, change, write
):
    rows = long(scored(a=[0, 1]))
    source = write(tmp_path / f"r.{write.__name__.partition('_')[2]}", rows)
    usual = fetching.plan_fetches
    later = {
        "other words": rows[::-1],
        "other prompts": [row | {"prompt": "b"} for row in rows],
        "fewer rows": rows[:1],
    }[change]

    def rewrite_and_plan(*arguments):
        before = source.stat()
        write(source, later)
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
        return usual(*arguments)

    monkeypatch.setattr(fetching, "plan_fetches", rewrite_and_plan)
    run = rollsift("run", "--rollouts", source, status=1)
    assert f"{source} changed while it was being read" in run.err
    assert not (run.folder / "manifest.json").exists()


@pytest.mark.parametrize(("copies", "remembers"), [(1, False), (8, True)])
def test_digests_are_the_same_when_there_are_too_many_to_remember(monkeypatch, copies, remembers):
    monkeypatch.setattr(digests, "_LEAST_SLOTS", 4)
    monkeypatch.setattr(digests, "_MOST_SLOTS", 64)
    batch = pa.record_batch({"prompt": [f"q  {n // copies % 300}" for n in range(4000)]})
    digester = digests.Digester(t.GroupSettings())
    found = pa.concat_batches(
        [digester.with_digests(batch[n : n + 40]) for n in range(0, 4000, 40)]
    )
    assert found[columns.PROMPT_DIGEST] == identity.prompt_digests(batch)
    assert len(found[columns.GROUP_DIGEST].unique()) == 300
    assert digester._is_worthwhile == remembers
