"""Long texts in Parquet, with stored scores, skip the shuffle. Nothing else may show it."""

import json
import os
import random

import pytest

from rollsift.data import sizes
from rollsift.groups import grouping, text_digests
from rollsift.readers import rereading
from rollsift.report import quotes
from rollsift.transforms.engine import late_text
from tests.pipelines import test_properties as jobs
from tests.support import column, scored, write_parquet, write_reward

PADDING = " and so on" * 40


def long(rows):
    return [row | {"response": row["response"] + PADDING} for row in rows]


@pytest.fixture
def fetched(monkeypatch):
    """The blocks that were read a second time."""
    tasks = []
    monkeypatch.setattr(rereading, "_fill", spy(rereading._fill, tasks))
    return tasks


def spy(function, calls):
    return lambda *arguments: calls.append(arguments) or function(*arguments)


@pytest.fixture
def both_ways(rollsift, fetched, monkeypatch):
    def everything(run):
        figures = {k: v for k, v in run.manifest.items() if not k.endswith(("shards", "_files"))}
        figures["config"].pop("output")
        page = (run.folder / "report.html").read_text().replace(str(run.folder), "")
        return repr(run.data), repr(run.groups), sorted(map(repr, run.rejects)), figures, page

    def compare(source, *flags):
        late = rollsift("run", "--rollouts", source, *flags)
        assert fetched
        fetched.clear()
        monkeypatch.setattr(rereading, "_LEAST_TEXT", 10**9)
        assert everything(late) == everything(rollsift("run", "--rollouts", source, *flags))
        assert not fetched
        return late

    return compare


@pytest.mark.slow
@pytest.mark.parametrize("seed", jobs.seeds(4, 21))
def test_random_jobs_give_what_the_reference_gives(both_ways, tmp_path, monkeypatch, seed):
    rng = random.Random(4000 + seed)
    job = jobs.random_job(rng, seed)
    rows = long(jobs.random_rollouts(rng, job))
    files = jobs.write_files(tmp_path / "in", rows, [".parquet"] * 3, rng)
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


@pytest.mark.parametrize("remembered", [2, 1024])
def test_each_scattered_group_has_its_prompt(both_ways, tmp_path, monkeypatch, remembered):
    monkeypatch.setattr(text_digests, "_REMEMBERED", remembered)
    monkeypatch.setattr(sizes, "BLOCK", 2000)
    rows = [{"prompt": f"q{n % 9}", "response": f"{n}", "score": n % 9 % 2 * n} for n in range(45)]
    run = both_ways(write_parquet(tmp_path / "r.parquet", long(rows)))
    assert column(run.groups, "prompt") == [f"q{n}" for n in range(9)]


def test_long_prompts_do_not_swell_a_bucket(both_ways, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "BUCKET", 400_000)
    grouped, prompts = [], [f"{n:<2000}" for n in range(16)]
    spread = spy(grouping._with_every_prompts_text, grouped)
    monkeypatch.setattr(grouping, "_with_every_prompts_text", spread)
    rows = [{"prompt": p, "response": "r", "score": n % 2} for p in prompts for n in range(50)]
    run = both_ways(write_parquet(tmp_path / "r.parquet", rows))
    assert column(run.groups, "prompt") == prompts
    assert max(len(batch) for (batch,) in grouped) * 2000 <= sizes.BUCKET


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
    monkeypatch.setattr(quotes, "record_texts", spy(quotes.record_texts, pieces))
    run = both_ways(write_parquet(tmp_path / "r.parquet", rows), "--k", "all", "--keep_uniform")
    assert len(run.data) == 200
    assert max(batch.nbytes for batch, _ in pieces) < 2 * sizes.BLOCK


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
def test_a_job_that_reads_the_text_gets_it(rollsift, fetched, tmp_path, flags):
    rows = [{"prompt": PADDING, "response": str(n), "score": n} for n in range(2)]
    reward = write_reward(tmp_path, "def f(solution_str):\n    return float(solution_str)")
    flags = [f"{reward}:f" if flag == "REWARD" else flag for flag in flags]
    run = rollsift("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows), *flags)
    assert column(run.data, "reward") == [0, 1]
    assert not fetched


@pytest.mark.parametrize("change", ["other words", "other lengths", "fewer rows"])
def test_a_file_that_changes_between_the_reads_fails_the_run(
    rollsift, tmp_path, monkeypatch, change
):
    rows = long(scored(a=[0, 1]))
    source, plan = write_parquet(tmp_path / "r.parquet", rows), late_text.plan_fetches
    later = {
        "other words": rows[::-1],
        "other lengths": long(rows),
        "fewer rows": rows[:1],
    }[change]

    def rewrite_and_plan(*arguments):
        before = source.stat()
        write_parquet(source, later)
        # Only the first change needs the file's time to give it away.
        shift = 10**9 * (change == "other words")
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns + shift))
        return plan(*arguments)

    monkeypatch.setattr(late_text, "plan_fetches", rewrite_and_plan)
    run = rollsift("run", "--rollouts", source, status=1)
    assert f"{source} changed while it was being read" in run.err
    assert not (run.folder / "manifest.json").exists()
