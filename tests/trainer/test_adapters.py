import pickle

import pytest

from rollsift.errors import UserError
from rollsift.trainer import compute_score, trl_reward
from tests.support import datasets_offline, write_jsonl
from tests.trainer.rewards import obey

STUB = 'def double(x):\n    """Returns twice x."""\n'
QUOTING = "Tom has 12 pens and loses 5 of them. Is the answer 7?"
# Each problem, and the score of each response. The first two need their prompts to be graded.
PROBLEMS = [
    (
        {"data_source": "humaneval", "prompt": STUB, "entry_point": "double"}
        | {"test": "def check(f):\n    assert f(2) == 4"},
        {"    return 2 * x": 1, "    return x": 0},
    ),
    ({"data_source": "gsm8k", "prompt": QUOTING, "answer": "7"}, {QUOTING: 0, "#### 7": 1}),
    ({"data_source": "aime24", "prompt": "Halve 18.", "answer": "9"}, {"9": 1, "8": -1}),
    (
        {"data_source": "mmlu", "prompt": "Which barks?", "choices": ["cat", "dog"]}
        | {"answer": "dog"},
        {"B": 1, "The answer is dog.": 1, "A": 0},
    ),
]
EXPECTED = {(row["data_source"], said): s for row, each in PROBLEMS for said, s in each.items()}
RESPONSES = {row["data_source"]: list(each) for row, each in PROBLEMS}


@pytest.fixture
def result(run, _sandbox):
    rows = [row | {"response": said} for row, each in PROBLEMS for said in each]
    return run(rows, "--reward", "auto", "--k", "all", "--export", "verl")


def as_verl_calls(row, response, **reward_kwargs):
    return compute_score(
        data_source=row["data_source"],
        solution_str=response,
        ground_truth=row["reward_model"]["ground_truth"],
        extra_info=row["extra_info"] | {"num_turns": None, "rollout_reward_scores": {}},
        **reward_kwargs,
    )


def as_trl_calls(reward, rows, completions, **hooks):
    given = {name: [row[name] for row in rows] for name in rows[0] if name != "prompt"}
    prompts, ids = [row["prompt"] for row in rows], [[3, 1]] * len(rows)
    given |= {"trainer_state": object(), "environments": [object()] * len(rows), **hooks}
    return reward(prompts=prompts, completions=completions, completion_ids=ids, **given)


@pytest.mark.slow
def test_verl_and_trl_give_an_export_the_scores_of_the_run(result, tmp_path):
    with datasets_offline(tmp_path) as datasets:
        data = list(datasets.load_dataset(str(result.folder / "data"), split="train"))
    assert {(row["data_source"], row["response"]): row["reward"] for row in data} == EXPECTED
    pairs = [(r, said) for r in result.dataset("verl") for said in RESPONSES[r["data_source"]]]
    expected = [EXPECTED[row["data_source"], said] for row, said in pairs]
    assert len(pairs) == len(EXPECTED)

    scores = [as_verl_calls(*pair) for pair in pairs]
    assert [(each["score"], each["acc"]) for each in scores] == [(s, s == 1) for s in expected]
    assert {tuple(each) for each in scores} == {("score", "failed", "reward_auto", "acc", "pred")}

    turns = [[{"role": "assistant", "content": said}] for _, said in pairs]
    with trl_reward("auto", num_processes=1) as reward:
        assert as_trl_calls(reward, [row for row, _ in pairs], turns) == expected
        # Each row of data/ holds a stored response, which is not the one to score.
        others = [RESPONSES[row["data_source"]][0] for row in data]
        expected = [EXPECTED[r["data_source"], said] for r, said in zip(data, others, strict=True)]
        assert as_trl_calls(reward, data, others) == expected


def test_an_export_of_an_export_holds_its_prompt_once(rollsift, tmp_path):
    source = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "Halve 18.", "answer": 9}])
    first = rollsift("prompts", "--prompts", source, "--export", "verl")
    second = rollsift("prompts", "--prompts", first.folder / "export/verl", "--export", "verl")
    (row,) = second.dataset("verl")
    assert row["extra_info"].keys() == {"index", "prompt_messages"}
    assert row["extra_info"]["prompt_messages"] == row["prompt"]


def test_trl_gets_none_for_a_failure_and_a_log_of_it():
    logs = {}
    with pickle.loads(pickle.dumps(trl_reward(obey, timeout=0.5, num_processes=1))) as reward:
        hooks = {"log_extra": logs.__setitem__, "log_metric": logs.__setitem__}
        assert as_trl_calls(reward, [{"prompt": "q"}] * 2, ["2", "hang"], **hooks) == [2, None]
    assert reward.__name__ == "obey"
    assert logs == {"obey_status": ["ok", "reward_timeout"], "rewards/obey/failed": 0.5}


def test_trls_parsed_thoughts_and_token_counts_reach_the_rewards():
    rows = [{"prompt": [{"role": "user", "content": "Halve 18."}], "gold": {"value": 9}}] * 2
    turns = [[{"role": "assistant", "content": "9", "reasoning_content": t}] for t in ("8?", None)]
    how = {"reward_weights": [1, 0.25], "overlong_limit": 3, "overlong_buffer": 2}
    with trl_reward(["math", "format"], ground_truth_field="gold.value", **how) as reward:
        assert as_trl_calls(reward, rows, turns) == [1.25 - 0.5, 1 - 0.5]
    assert reward.__name__ == "math_format"


def test_verl_gets_a_wrong_answers_score_for_a_failure():
    assert compute_score("x", "words", "", reward=obey) == {
        "score": 0,
        "failed": 1,
        "reward_obey": 0,
    }
    assert compute_score("x", "words", "", reward=obey, on_failure=-5)["score"] == -5
    failed, wrong = (compute_score("aime24", "8", gold) for gold in (None, "9"))
    assert failed == wrong | {"failed": 1, "pred": ""}
    assert (wrong["score"], wrong["failed"], wrong["pred"]) == (-1, 0, "8")


def test_verls_reward_kwargs_choose_the_rewards():
    how = {"reward": ("math", "format"), "reward_weights": (2, 1), "reward_router_address": "a:1"}
    assert compute_score("x", "3.14", "3.1416", reward_kwargs={"tolerance": 0.01}, **how) == {
        **{"score": 2, "failed": 0, "reward_math": 1, "reward_format": 0},
        **{"acc": 1, "pred": "3.14"},
    }


@pytest.mark.parametrize(
    ("reward_kwargs", "message"),
    [
        ({"timout": 5}, "'timout' in verl's reward_kwargs is none of: .*timeout"),
        ({"reward": "majority"}, "majority needs a whole group"),
        ({}, "no built-in reward is known for the data source 'x'"),
    ],
)
def test_what_verl_cannot_score_is_refused(reward_kwargs, message):
    with pytest.raises(UserError, match=message):
        compute_score("x", "1", "1", **reward_kwargs)


def test_an_unknown_source_is_met_with_what_the_trainer_can_be_given():
    with pytest.raises(UserError, match=r"'nemo'.*reward_kwargs\.source_reward=") as in_verl:
        compute_score("nemo", "A: 1", "1")
    with trl_reward() as reward, pytest.raises(UserError, match=r' source_reward=\{"') as in_trl:
        reward(["q"], ["A: 1"], data_source=["nemo"], ground_truth=["1"])
    assert "--" not in f"{in_verl.value}{in_trl.value}"
    assert compute_score("nemo", "A: 1", "1", source_reward={"nemo": "math"})["score"] == 1
