"""--early_stop, beside the full run of the same job."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from statistics import fmean

import apache_beam as beam
import pytest

import rollsift as package
from rollsift import transforms as t
from rollsift.errors import UserError
from rollsift.pipelines.cli import main
from tests.generation.generating import generate
from tests.generation.openai_server import serve
from tests.generation.test_keeping_busy import holding
from tests.pipelines.test_resuming import EAGER, LOGS
from tests.support import column, write_jsonl, write_reward

MIDDLE = ("--min_pass_rate", 0.25, "--max_pass_rate", 0.75)
PROMPTS = [f"q{n} {rate}" for n, rate in enumerate([0, 0.1, 0.5, 0.5, 0.9, 1] * 7)]
REWARDS = """
    def flaky(response):
        if response.startswith(("1", "2")):
            raise ValueError
        return {"score": response.endswith("1"), "first": response[0]}

    def smooth(response):
        return float(response.split()[0]) / 1000

    def picky(prompt, response):
        return float(response[:3]) / (not prompt.endswith(" 1"))
"""


def say(asked, seed):
    """A prompt ends with its pass rate."""
    chance = random.Random(f"{asked} {seed}")
    return f"{chance.randrange(100, 1000)} #### {int(chance.random() < float(asked.split()[-1]))}"


@pytest.fixture
def server():
    with serve() as running:
        running.say, running.counts_from_seed = say, True
        yield running


@pytest.fixture
def words(server, tmp_path):
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": p, "answer": "1"} for p in PROMPTS])
    return ["run", "--prompts", file, "--generator", server.address, "--num_generations", 12]


@pytest.fixture
def job(rollsift, words, tmp_path):
    file = write_reward(tmp_path, REWARDS)

    def run(*flags, reward=None, **expected):
        return rollsift(
            *words, "--reward", f"{file}:{reward}" if reward else "math", *flags, **expected
        )

    return run


def verdicts(run):
    return {group["prompt"]: group["kept"] for group in run.groups}


def responses(run):
    return {row["rollout_id"]: row["response"] for row in [*run.data, *run.rejects]}


@pytest.mark.slow
def test_without_risk_the_same_prompts_are_kept_and_reuse_completes_the_groups(job, server):
    early = job("--early_stop", 0, "--export", "verl")
    made, about = server.given.total(), early.manifest["early_stop"]
    assert made == early.manifest["rollouts"]["read"] == 42 * 12 - about["rollouts_saved"] < 350
    assert (about["tokens_saved"], about["expected_to_differ"]) == (3 * about["rollouts_saved"], 0)
    assert f"saving {42 * 12 - made} of 504 rollouts" in early.out
    completed = job("--reuse", early.folder)
    assert server.given == dict.fromkeys(PROMPTS, 12)
    full = job()
    assert (completed.data, completed.rejects) == (full.data, full.rejects)
    assert verdicts(early) == verdicts(full)
    assert responses(early).items() < responses(full).items()

    sizes = Counter(column(early.scores, "group_id"))
    for group, whole in zip(early.groups, full.groups, strict=True):
        assert group["size"] == sizes[group["group_id"]]
        assert group["stopped_early"] == (group["size"] < 12)
        if group["stopped_early"]:
            assert (group["pass_rate"], group["reward_mean"], group["reward_std"]) == (None,) * 3
        else:
            assert group == whole
    for info in column(early.rows("export/verl"), "extra_info"):
        assert (info["pass_rate"] is None) == (info["rollouts"] < 12)


@pytest.mark.slow
def test_the_runs_figures_are_of_the_rollouts_that_no_score_chose(job, rollsift, capfd):
    run = job("--early_stop", 0, "--k", "all")
    fair = [row["reward"] for row in run.scores if row["rollout_id"].endswith(("-0", "-1"))]
    mean = pytest.approx(fmean(fair))
    assert run.manifest["reward"]["mean"] == mean != fmean(column(run.scores, "reward"))
    assert run.manifest["rewards"]["math"]["mean"] == mean
    figures = json.loads((run.folder / "statistics.json").read_text())["difficulty"]
    assert figures.keys() == {"first_wave", "passes"}
    chances = figures["passes"]["math"]["pass_at"]
    assert (list(chances), chances["1"]) == (["1", "2"], mean)
    page = (run.folder / "report.html").read_text()
    assert "were stopped early" in page
    assert "could not be made" not in page
    assert "Pass rate of each group" not in page

    assert main(["show", str(run.folder), "q2 0.5"]) == 0
    assert "stopped early" in capfd.readouterr().out
    later = rollsift("run", "--rollouts", run.folder / "data")
    assert "by --early_stop" in later.err
    assert all(group["pass_rate"] is None for group in later.groups if group["size"] < 12)


@pytest.mark.slow
def test_neither_the_workers_nor_the_order_of_replies_changes_the_result(job, server):
    one = job("--early_stop", 0.1, *MIDDLE, "--direct_num_workers", 1, "--http_concurrency", 1)
    chance = random.Random(0)
    server.hold = lambda asked: chance.random() < 0.5
    many = job("--early_stop", 0.1, *MIDDLE, "--direct_num_workers", 3)
    assert (one.data, one.rejects, one.groups) == (many.data, many.rejects, many.groups)
    about = one.manifest["early_stop"]
    assert about == many.manifest["early_stop"]
    assert 0 < about["expected_to_differ"] < 0.1 * about["groups"]


@pytest.mark.slow
def test_one_slow_reply_holds_up_no_other_prompts_waves(job, server):
    holding(server, PROMPTS[0], until="never")
    is_held = server.hold
    server.hold = lambda asked: is_held(asked) and server.given[PROMPTS[5]] < 12
    job("--early_stop", 0)
    asked = [request["messages"][0]["content"] for request in server.requests]
    assert asked[: asked.index(PROMPTS[0], asked.index(PROMPTS[0]) + 1)].count(PROMPTS[5]) == 11


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ("--target_groups", 8, "--max_rounds", 3),
        ("--export", "dpo"),
        pytest.param(("--order_by", "pass_rate desc"), marks=pytest.mark.slow),
        pytest.param(("--group_size", 12), marks=pytest.mark.slow),
    ],
)
def test_kept_groups_are_completed_where_more_than_their_verdict_is_used(job, server, flags):
    early = job("--early_stop", 0, *MIDDLE, *flags)
    made, full = server.given.total(), job(*MIDDLE, *flags)
    assert made == early.manifest["rollouts"]["read"] < full.manifest["rollouts"]["read"]
    assert sum(column(early.manifest["rounds"], "rollouts")) in (0, made)
    assert early.data == [row | {"stopped_early": False} for row in full.data] != []
    assert early.rows("export/dpo") == full.rows("export/dpo")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reward", "flags"),
    [
        ("flaky", (*MIDDLE, "--max_failure_rate", 0.5)),
        ("flaky", ("--on_failure", 0, "--max_failure_rate", 0.5, "--max_pass_rate", 0.5)),
        ("smooth", ()),
        ("smooth", ("--min_std", 0.2)),
        (None, ("--where", "response > '5' and prompt <> 'q2 0.5' or response = ''")),
        (None, ("--keep_uniform", "--max_pass_rate", 0.5, "--min_mean", 0.1)),
    ],
)
def test_without_risk_no_other_flag_changes_a_verdict(job, reward, flags):
    early, full = (job(*flags, *more, reward=reward) for more in (("--early_stop", 0), ()))
    assert verdicts(early) == verdicts(full)
    assert len(early.groups) == 42
    assert early.manifest["early_stop"]["groups"]
    assert any(verdicts(early).values())


@pytest.mark.slow
def test_failed_and_cut_off_rollouts_settle_nothing(job, server):
    def mangle(asked, reply):
        ending = {"q0 0": "length", "q1 0.1": "abort"}.get(asked, "stop")
        return {"choices": [choice | {"finish_reason": ending} for choice in reply["choices"]]}

    server.mangle = mangle
    run = job("--early_stop", 0.2, "--keep_uniform", "--max_pass_rate", 0.5)
    found = {g["prompt"]: (g["size"], g["reason"]) for g in run.groups}
    assert (found["q0 0"], found["q1 0.1"]) == ((12, "cut_off"), (12, "generation_failed"))
    assert found["q6 0"] == (2, None)


@pytest.mark.slow
def test_failures_that_a_full_run_would_bear_do_not_fail_the_run(job, server):
    """A sixth of the prompts always fail, and so have over half of the rollouts that are made."""
    rollouts = job("--early_stop", 0, reward="picky").manifest["rollouts"]
    assert 2 * rollouts["rejected"]["reward_error"] > rollouts["read"]
    job("--early_stop", 0, "--max_failure_rate", 0.1, reward="picky", status=1)
    server.mangle = lambda asked, reply: {"choices": [{}]} if asked.endswith(" 1") else reply
    rollouts = job("--early_stop", 0, reward="smooth").manifest["rollouts"]
    assert 2 * rollouts["rejected"]["generation_failed"] > rollouts["read"]


def test_a_prompts_history_is_its_prior(server):
    past = [(None, None), (0.0, 16), (0.5, 16)]
    rows = [
        {"prompt": f"q{n} 0", "answer": "1", "past_pass_rate": rate, "past_rollouts": count}
        for n, (rate, count) in enumerate(past)
    ]
    how = {"generator": server.address, "num_generations": 16, "reward": "math"}
    with pytest.warns(match="Nothing was kept"):
        package.run(prompts=rows, early_stop=0.1, min_pass_rate=0.25, **how)
    unknown, hard, middling = (server.given[row["prompt"]] for row in rows)
    assert 2 == hard < unknown < middling


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((0.5,), "from 0 to under 0.5"),
        ((0, "--keep_uniform"), "no verdict to settle"),
        ((0, "--target_groups", 2), "will be kept is completed"),
        ((0, "--export", "sft"), "will be kept is completed"),
        ((0, "--min_mean", 0.2), "any further score may move"),
        ((0, "--num_generations", 2), "could stop no group"),
        ((0, "--reward", "majority"), "takes whole groups"),
        ((0, "--global_std"), "would bias"),
        ((0, "--max", "response_words=p90"), "all the rollouts at once"),
    ],
)
def test_a_job_in_which_nothing_can_be_settled_is_refused_before_any_request(
    job, server, flags, said
):
    assert said in job("--early_stop", *flags, status=2).err
    assert not server.requests


def test_it_needs_a_generator(run):
    rows = [{"prompt": "p", "response": "r", "score": 1}]
    assert "--early_stop needs --generator" in run(rows, "--early_stop", 0, status=2).err


def test_a_users_pipeline_is_held_to_what_the_groups_were_stopped_by(server):
    generate = t.GenerateRollouts(t.GenerateSettings(generator=server.address, early_stop=0))
    score = t.ScoreRollouts(t.ScoreSettings(reward="math"))
    prompts = beam.Pipeline("FnApiRunner") | beam.Create([{"prompt": "q 1", "answer": "1"}])
    with pytest.raises(UserError, match="needs the scores"):
        prompts | generate
    rows = prompts | t.SampleWithEarlyStop(generate, score) | t.ComputeAdvantages()
    for stage, said in (
        (t.DropUniformGroups(t.FilterSettings(max_pass_rate=0.5)), "other FilterSettings"),
        (t.ExportRollouts(t.ExportSettings(export="sft")), "complete=True"),
        (t.OrderRows(t.OrderSettings(order_by="reward_mean")), "complete=True"),
    ):
        with pytest.raises(UserError, match=said):
            rows | stage


def test_rollouts_that_fill_gaps_repeat_no_saved_one(server, tmp_path):
    def fail_some(asked, reply):
        for choice in reply["choices"][::2]:
            choice["finish_reason"] = "abort"
        return reply

    whole, _ = generate(server.address, ["q 0.5"])
    usual, server.mangle = server.mangle, fail_some
    assert len(generate(server.address, ["q 0.5"], cache=tmp_path)[0]) == 4
    server.mangle = usual
    assert generate(server.address, ["q 0.5"], cache=tmp_path)[0] == whole


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_groups(job, words, server, tmp_path):
    flags, out = ("--early_stop", 0.1, *MIDDLE), tmp_path / "killed"
    whole, paid = job(*flags), server.given.total()
    server.hold, server.delay = lambda asked: server.given.total() > 1.8 * paid, 0.03
    command = [sys.executable, "-c", EAGER, *words, "--reward", "math", *flags, "--output", out]
    with subprocess.Popen(list(map(str, command))) as process:
        while not (server.hold("") and any(out.glob(LOGS))):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    server.hold = lambda asked: False
    resumed = job(*flags, "--resume", output=out)
    assert (resumed.data, resumed.groups) == (whole.data, whole.groups)
    assert resumed.manifest["generation"]["rollouts"] < paid


@pytest.mark.slow
def test_a_local_model_stops_on_the_first_rollouts_of_its_full_groups(rollsift, tmp_path):
    from tests.generation.llama_server import CHAT_MODEL

    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": f"Name {n} things."} for n in range(3)])
    reward = write_reward(tmp_path, "def f(response): return len(response) % 2")
    words = ["run", "--prompts", file, "--generator", CHAT_MODEL, "--reward", f"{reward}:f"]
    words += ["--max_new_tokens", 3, "--num_generations", 6]
    early, full = rollsift(*words, "--early_stop", 0), rollsift(*words)
    assert responses(early).items() < responses(full).items()
    assert verdicts(early) == verdicts(full)
