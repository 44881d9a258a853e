"""The figures by step, and the warnings that come of them."""

import json
import random

import pytest

from rollsift.report import steps
from tests.support import write_parquet


def training(chance_at, steps=12, length_at=lambda step: 50, prompts=20, seed=0):
    chance = random.Random(seed)
    return [
        {
            "prompt": f"q{prompt}",
            "response": f"{n}" + "x" * round(length_at(step) * chance.uniform(0.5, 1.5)),
            "score": int(chance.random() < chance_at(step)),
            "step": step,
        }
        for step in range(1, steps + 1)
        for prompt in range(prompts)
        for n in range(4)
    ]


def figures(run):
    return json.loads((run.folder / "statistics.json").read_text()).get("steps")


ROWS = [
    {"prompt": prompt, "response": said, "score": score, "step": step, "finish_reason": ending}
    for step, prompt, said, score, ending in [
        (5, "a", "no", 0, "stop"),
        (5, "a", "no", 0, "stop"),
        (5, "b", "no", 0, "length"),
        (5, "b", "ok", 1, "stop"),
        (9, "a", "yes", 1, "stop"),
        (9, "a", "yep", 1, "length"),
        (9, "b", "n", 0, "stop"),
        (9, "b", "nah", 0, "length"),
        (9, "c", "o", 1, "stop"),
    ]
]


def test_a_policy_that_comes_to_run_on_does_not_keep_its_pass_rate(run):
    rows = [row | {"finish_reason": "stop"} for row in training(lambda step: 1, steps=2)]
    rows[-60:] = [row | {"score": 0, "finish_reason": "length"} for row in rows[-60:]]
    rows[0]["score"] = 0
    found = figures(run(rows))
    assert found["means"]["pass_rate"] == [79 / 80, 0.25]
    assert found["prompts"]["regressed"] == 15


def test_each_step_has_its_own_figures(run):
    done = run(ROWS)
    found = figures(done)
    assert (found["step"], found["rollouts"]) == ([5, 9], [4, 5])
    assert found["means"] == {
        "reward": [0.25, 0.6],
        "pass_rate": [0.25, 0.6],
        "uniform": [0.5, 1],
        "cut_off": [0.25, 0.4],
        "repeated": [0.25, 0],
        "bytes": [2, 2.2],
    }
    # Two rollouts that flip are what chance does too.
    assert [found["prompts"][key] for key in ("seen_again", "solved", "regressed")] == [2, 0, 0]
    page = (done.folder / "report.html").read_text()
    assert "step 9: 60.0%" in page
    assert "could not be made" not in page


@pytest.mark.slow
def test_a_group_of_several_steps_counts_at_each(run):
    assert figures(run(ROWS, "--group_by", "prompt")) == figures(run(ROWS))


def test_a_slight_fall_is_no_collapse_however_sure(run):
    rows = [row | {"score": 101 - (row["step"] > 6)} for row in training(lambda _: 0)]
    assert run(rows, "--keep_uniform").manifest["warnings"] == []


def test_text_that_stays_in_its_file_gives_the_same_figures_and_groups(run, rollsift, tmp_path):
    rows = [row | {"response": row["response"] * 400} for row in ROWS]
    random.Random(0).shuffle(rows)
    left = rollsift("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows), "--k", 1)
    carried = run(rows, "--k", 1)
    assert (figures(left), left.groups) == (figures(carried), carried.groups)
    assert sorted(group["prompt"] for group in left.groups) == list("aabbc")


def test_several_rewards_are_each_drawn_and_grades_have_no_pass_rate(run):
    rows = [r | {"u": 3.3 + n / 7, "v": 2 * r["step"]} for n, r in enumerate(ROWS)]
    done = run(rows, "--reward", "column:u", "--reward", "column:v")
    assert figures(done)["means"]["reward_v"] == [10, 18]
    assert "pass_rate" not in figures(done)["means"]
    assert "prompts" not in figures(done)
    assert {group["pass_rate"] for group in done.groups} == {None}


@pytest.mark.parametrize("steps", [[None], [3], ["warm-up", "main"], [0.5, 1.5]])
def test_without_two_steps_there_is_no_trend(run, steps):
    assert figures(run([row | {"step": step} for row in ROWS for step in steps])) is None


def test_only_prompts_that_moved_beyond_chance_are_solved_or_regressed(run):
    chance = random.Random(0)
    rates = {"learnt": (0, 1), "lost": (1, 0)} | {f"q{n}": (0.15, 0.15) for n in range(40)}
    rows = [
        {"prompt": prompt, "response": str(n), "score": int(chance.random() < rate), "step": step}
        for prompt, both in rates.items()
        for step, rate in enumerate(both)
        for n in range(8)
    ]
    done = run(rows)
    found, (last,) = (
        figures(done)["prompts"],
        [g for g in done.groups if g["step"] and g["prompt"] == "lost"],
    )
    assert (found["seen_again"], found["solved"], found["regressed"]) == (42, 1, 1)
    assert [each["group_id"] for each in found["most_regressed"]] == [last["group_id"]]
    assert "8 of 8 at step 0" in (done.folder / "report.html").read_text()


@pytest.mark.slow
def test_among_many_steps_one_that_fails_is_seen(run):
    done = run(training(lambda step: step != 401, steps=601, prompts=2), "--keep_uniform")
    assert figures(done)["step"] == list(range(1, 602))
    (warning,) = done.manifest["warnings"]
    assert "at step 401: its mean falls from 1 to 0. At the last step, 601, it is 1." in warning
    assert "steps 400 to 402: 0.6667, from 0 at 401" in (done.folder / "report.html").read_text()


def test_steps_that_are_taken_together_are_named_by_steps_that_exist(run, monkeypatch):
    monkeypatch.setattr(steps, "_MOST_STEPS", 4)
    found = figures(run(training(lambda _: 0.5, steps=13, prompts=1)))
    assert (found["step"], found["last_step"]) == ([1, 4, 8, 12], [3, 7, 11, 13])


def test_a_collapse_is_told_with_its_step(run):
    (warning,) = run(training(lambda step: 0.05 if step >= 11 else 0.7)).manifest["warnings"]
    assert warning.startswith("The reward collapses at step 11: its mean falls from 0.7")


def test_responses_that_become_the_same_are_told_with_their_step(run):
    rows = [r | {"response": "42"} if r["step"] >= 7 else r for r in training(lambda _: 0.5)]
    (warning,) = run(rows).manifest["warnings"]
    assert warning.startswith("The responses collapse at step 7: 75.0% are the same")


@pytest.mark.slow
def test_length_that_grows_is_told_only_if_the_reward_does_not(run):
    def length_at(step):
        return 50 + 30 * max(0, step - 6)

    (warning,) = run(training(lambda _: 0.5, length_at=length_at)).manifest["warnings"]
    assert warning.startswith("From step 7 on, responses grow and the reward does not")
    assert run(training(lambda step: step / 13, length_at=length_at)).manifest["warnings"] == []


@pytest.mark.parametrize(("prompts", "chance"), [(1, 0.5), (2, 0.1), (8, 0.05), (4, 0.9)])
def test_noise_is_no_warning(run, prompts, chance):
    assert run(training(lambda _: chance, steps=200, prompts=prompts)).manifest["warnings"] == []


def test_groups_stand_on_their_own(run):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1+1?"}]
    shared = {"prompt": chat, "data_source": "sums", "answer": 2, "step": "3"}
    rows = [
        shared | {"prompt_id": id, "response": str(n), "score": score}
        for id, scores in ((7, [1, 0, 0, 0]), (8, [1, 1]))
        for n, score in enumerate(scores)
    ]
    names = ("prompt", "prompt_id", "step", "data_source", "ground_truth", "pass_rate", "kept")
    assert [[group[name] for name in names] for group in run(rows, "--k", 1).groups] == [
        ["Be brief.\n1+1?", "7", 3, "sums", "2", 0.25, True],
        ["Be brief.\n1+1?", "8", 3, "sums", "2", 1, False],
    ]


def test_the_figures_of_a_late_growth_are_of_the_steps_that_it_names(run):
    rows = [
        row | {"response": f"{n % 4}".ljust(400 if row["step"] >= 11 else 100, "x")}
        for n, row in enumerate(training(lambda _: 0.5))
    ]
    (warning,) = run(rows).manifest["warnings"]
    assert warning.startswith("From step 11 on")
    assert "from 100 to 400 bytes" in warning
