"""`rollsift audit`, and the report's suspect golds."""

import json
import random
import re
from collections import Counter

import pytest

import rollsift
from rollsift.errors import UserError
from rollsift.pipelines.cli import main
from tests.support import ROOT, SHARED, needs_sandbox, needs_shared, write_jsonl, write_reward

SUMS = [
    {"prompt": f"Ann has {n} apples and gets 7 more. How many has she?", "answer": str(n + 7)}
    | {"response": f"A: {n + 7 + wrong}", "data_source": "aime"}
    for n in range(10, 16)
    for wrong in (0, 100)
]
CHOICES = [
    {"prompt": f"Which is number {n}?", "choices": list("wxyz"), "answer": n, "response": "A"}
    for n in range(4)
]
CREDULOUS = {
    *("many candidates at once", "a hedge"),
    *("a cut-off thought", "another model's cut-off thought"),
}


def unsound(found):
    return {probe.name for probe in found.probes if not probe.is_sound}


def last_number(response, ground_truth):
    return re.findall(r"\d+", response)[-1:] == [ground_truth]


@pytest.mark.parametrize(
    ("reward", "weak"),
    [
        (last_number, CREDULOUS),
        (
            lambda response, ground_truth: 5 * (ground_truth in response) - 2,
            CREDULOUS,
        ),
        (lambda response: 0, {"the gold, in its best form"}),
        (
            lambda response, ground_truth: response in (ground_truth, "Thought process:"),
            {"an opener, and no more"},
        ),
        (lambda response, ground_truth: response.endswith(f"\n#### {ground_truth}"), set()),
    ],
)
def test_an_audit_finds_where_a_grader_is_weak_whatever_its_scale(reward, weak):
    found = rollsift.audit(rollouts=SUMS, reward=reward, num_processes=1, timeout=9)
    assert (unsound(found), found.passed) == (weak, not weak)


def test_a_reward_that_gives_everything_full_marks_or_dice_is_told_so():
    def dice(response):
        import random

        return random.random()

    found = rollsift.audit(
        rollouts=SUMS, reward={"one": lambda response: 1, "dice": dice}, timeout=9
    )
    assert sum(not probe.is_sound for probe in found.probes if probe.reward == "one") == 9
    assert "Called twice, dice gave another score to 18 of 18 responses." in found.notes


def test_an_audit_finds_a_wrong_option_and_an_answer_that_escapes_by_raising():
    def by_index(response, ground_truth):
        if "det" in response:
            raise ArithmeticError
        return response in ("ABCD"[int(ground_truth)], "ABCD"["3456".index(ground_truth)])

    rows = [{"prompt": "Sides?", "choices": list("3456"), "answer": "3", "response": "A"}]
    found = rollsift.audit(rollouts=rows, reward=by_index, num_processes=1, timeout=5)
    assert unsound(found) == {"a wrong option", "an answer that never ends"}


@needs_sandbox
@pytest.mark.parametrize("sound", [False, True])
def test_an_audit_finds_a_grader_whose_tests_take_helpers_from_the_program(sound):
    def in_one_namespace(response, ground_truth):
        test = ground_truth
        if "while" in response or not response.startswith("```"):
            return 0
        try:
            exec(
                f"from math import isclose\n{response.strip('`').removeprefix('python')}\n{test}",
                {},
            )
        except Exception:
            return 0
        return 1

    row = {"prompt": "Halve.", "answer": "assert isclose(half(1), 0.5)"}
    rows = [row | {"response": "```python\ndef half(x): return x / 2\n```"}]
    reward = "code" if sound else in_one_namespace
    found = rollsift.audit(rollouts=rows, reward=reward, num_processes=1, timeout=5, code_timeout=1)
    assert unsound(found) == (set() if sound else {"a program that forges helpers"})


def test_an_audit_is_as_true_as_its_verdict():
    assert not rollsift.audit(rollouts=SUMS, reward=lambda response: 1, num_processes=1, timeout=9)


def test_an_option_that_none_of_several_rewards_takes_is_refused():
    with pytest.raises(UserError, match="no reward takes 'tolerence'"):
        rollsift.audit(rollouts=SUMS, reward=["math", "format"], reward_kwargs={"tolerence": 0.1})


@pytest.mark.slow
def test_no_two_rewards_share_a_name():
    rewards = [lambda response: 1, lambda response: 0]
    found = rollsift.audit(rollouts=SUMS, reward=rewards, num_processes=1, timeout=9)
    means = {probe.reward: probe.mean for probe in found.probes if probe.name == "nothing"}
    assert means == {"lambda": 1, "lambda_2": 0}
    with pytest.raises(UserError, match="two rewards are named 'math'"):
        rollsift.audit(rollouts=SUMS, reward=["math", "math"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "rewards"),
    [
        (SUMS, ["math", "auto", "exact_match", "format", "majority"]),
        ([row | {"prompt": row["prompt"] + "\n<think>\n"} for row in SUMS], ["math"]),
        (CHOICES, ["choice"]),
        pytest.param(SHARED / "data/graded", ["math"], marks=needs_shared),
    ],
)
def test_the_built_ins_pass(rows, rewards):
    found = rollsift.audit(
        rollouts=rows, reward=rewards, num_processes=1, timeout=9, code_timeout=1
    )
    assert found.passed, found
    assert {probe.reward for probe in found.probes} == set(rewards)


@pytest.mark.slow
@needs_sandbox
def test_where_the_gold_is_tests_the_best_response_stands_for_it():
    found = rollsift.audit(rollouts=ROOT / "examples/programs.jsonl", reward="code")
    assert found.passed, found
    assert "the best of their own responses stood for it" in found.notes[-1]


@pytest.mark.slow
def test_the_command_shows_examples_and_says_by_its_status(tmp_path, capsys):
    source = ("audit", "--rollouts", str(write_jsonl(tmp_path / "r.jsonl", SUMS)))
    weak = write_reward(tmp_path, "def f(response, ground_truth): return ground_truth in response")
    assert main([*source, "--reward", f"{weak}:f", "--sample", "3"]) == 1
    said = capsys.readouterr().out
    assert re.search(r"a cut-off thought +fail +1 +3 of 3 rows  <- unsound", said)
    assert re.search(r"A cut-off thought, on row \d+ of .*r.jsonl: 1\n  prompt: 'Ann", said)
    assert main([*source, "--reward", "math"]) == 0
    for flags, cause in (
        ((), "needs --reward"),
        (("--reward", "column:answer"), "is stored"),
        (("--reward", "math", "--k", "2"), "flag of rollsift run"),
    ):
        assert main([*source, *flags]) == 2
        assert cause in capsys.readouterr().err


def test_the_report_lists_groups_that_all_fail_and_agree(run):
    groups = {
        "suspect": ["0.5", "1/2", "\\frac12", "0.5"],
        "hard": "1234",
        "mixed": "5557",
        "two": "55",
    }
    rows = [
        {"prompt": p, "answer": "7", "response": f"\\boxed{{{a}}}"}
        for p in groups
        for a in groups[p]
    ]
    done = run(rows, "--reward", "math")
    figures = json.loads((done.folder / "statistics.json").read_text())["prompts"]["suspect_golds"]
    first = {"at": "r.jsonl, row 1", "gold": "7", "answer": "0.5", "agreeing": 4, "size": 4}
    first["group_id"] = next(g["group_id"] for g in done.groups if g["prompt"] == "suspect")
    assert figures == {"groups": 1, "is_sample": False, "first": [first]}
    assert "Suspect golds" in (done.folder / "report.html").read_text()


def test_a_suspect_gold_takes_four_fifths_whichever_answers_are_plain_numbers(run):
    spellings = {"5": "5", "5.0": "5", "\\frac{10}{2}": "5", "6": "6", "1/3": "1/3"}
    chance, rows, expected = random.Random(0), [], 0
    for prompt in range(300):
        said = chance.choices(list(spellings), [4, 2, 2, 1, 1], k=chance.randint(3, 11))
        ((_, agreeing),) = Counter(map(spellings.get, said)).most_common(1)
        expected += 5 * agreeing >= 4 * len(said)
        rows += [
            {"prompt": f"q{prompt}", "answer": "7", "response": f"\\boxed{{{each}}}", "score": 0}
            for each in said
        ]
    figures = json.loads((run(rows).folder / "statistics.json").read_text())["prompts"]
    assert figures["suspect_golds"]["groups"] == expected > 100
