import pytest

from rollsift.errors import UserError
from rollsift.rewards import exact_match
from rollsift.rewards.auto import built_in_for
from rollsift.rewards.programs.grader import check_sandbox
from tests.rewards.calls import rewards_of, score_rows
from tests.support import by_response, column, write_jsonl


@pytest.mark.parametrize(
    ("response", "gold", "score"),
    [
        ("the Eiffel  Tower.", "Eiffel tower", 1),
        (
            "<think>Lyon?</think> <answer>Lyon</answer> no: <answer> Paris </answer>",
            {"target": ["Lutetia", "Paris"]},
            1,
        ),
        ("Let me see.\n**Answer:** Jean-Paul Sartre", '["Jean Paul Sartre"]', 1),
        ("So the answer is $\\boxed{\\text{B}}$.", "B", 1),
        ("A", "A", 1),
        ("1,000", 1000.0, 1),
        ("The", "A", 0),
        ("vitamin", "vitamin A", 0),
        ("-5", "5", 0),
        ("1.5", "15", 0),
        ("C", "C++", 0),
        ("Paris or Lyon", "Paris", 0),
        ("<think>The answer is Paris", "Paris", 0),
        ("", "Paris", 0),
        ("Answer: Lima\nThis answer is from memory.", "Lima", 1),
        ("La respuesta es Lima.", "Lima", 1),
        ("Lima. I hope this helps!", "Lima", 1),
        ("Answer:\nGood luck", "good luck", 1),
        ("analysis of variance", "Analysis of variance", 1),
    ],
)
def test_exact_match_forgives_the_spelling_and_nothing_else(response, gold, score):
    assert exact_match.grade(response, gold)["score"] == score


@pytest.mark.parametrize("reward", ["exact_match", "math"])
def test_an_empty_gold_is_a_failure_and_never_a_reward(reward):
    rows = [
        {"response": response, "answer": gold}
        for response, gold in (("", ""), ("None", None), ("7", "7"))
    ]
    assert rewards_of(rows, reward=reward) == ["reward_error", "reward_error", 1]


@pytest.mark.parametrize("reward", ["exact_match", "math", "code", "auto"])
def test_a_grader_without_golds_is_refused(reward):
    with pytest.raises(UserError, match=r"needs a column .*--ground_truth_field"):
        score_rows(
            [{"response": "7", "data_source": "math"}], reward=reward, unsafe_no_sandbox=True
        )


def test_plain_maths_answers_and_called_ones_keep_their_rows():
    pairs = [("7", "7"), ("14/2", "7"), ("8", "7"), ("7", ""), ("\\frac12", "7"), ("-1", "-1")]
    rows = [{"response": f"\\boxed{{{answer}}}", "answer": gold} for answer, gold in pairs]
    assert rewards_of(rows, reward="math") == [1, 1, 0, "reward_error", 0, 1]
    assert rewards_of(rows[::2][:2], reward="math") == [1, 0]


def test_failures_among_few_calls_are_weighed_against_the_plain_answers_too():
    rows = [
        {"group_id": f"{n:03}", "response": "\\boxed{7}", "answer": "7" if n % 10 else ""}
        for n in range(600)
    ]
    assert rewards_of(rows, reward="math", max_failure_rate=0.2).count("reward_error") == 60


@pytest.mark.slow
def test_importing_math_verify_is_not_charged_to_the_call_that_needs_it():
    rows = [{"response": "\\boxed{\\ln 3 + \\ln 3}", "answer": "\\ln 9"}]
    assert rewards_of(rows, reward="math", timeout=0.4) == [1]


@pytest.mark.slow
def test_a_maths_answer_that_takes_for_ever_is_wrong():
    rows = [
        {"response": f"\\boxed{{{answer}}}", "answer": "\\sqrt{2}"}
        for answer in ("9^{9^{9^9}}", "2^{1/2}")
    ]
    assert rewards_of(rows, reward="math", timeout=2) == [0, 1]


def test_format_matches_the_whole_response():
    texts = [
        "<think>a\nb</think>\n7\n",
        "<think>a</think>",
        "7 <think>a</think> 7",
        "<think>a</think>7</think>7",
    ]
    rows = [{"response": text} for text in texts]
    assert rewards_of(rows, reward="format") == [1, 0, 0, 0]
    assert rewards_of(rows, reward="format", format_pattern=r"\d.*") == [0, 0, 1, 0]


@pytest.mark.slow
def test_a_slow_program_is_wrong_and_a_row_without_tests_is_a_failure():
    tests = ["assert double(1) == 2", "assert double(0) == 0"]
    bodies = ["return 2 * x", "return x", "while True: pass"]
    rows = [{"response": f"def double(x):\n    {body}", "test_list": tests} for body in bodies]
    rows.append({"response": rows[0]["response"]})
    settings = {"reward": "code", "code_timeout": 1, "unsafe_no_sandbox": True}
    assert rewards_of(rows, **settings) == [1, 0.5, 0, "reward_error"]


@pytest.mark.parametrize("seconds", [0, -1, 300, float("nan"), float("inf")])
def test_a_code_timeout_must_lie_between_nothing_and_the_timeout(seconds):
    with pytest.raises(UserError, match="--code_timeout"):
        score_rows([{"response": "", "test": "assert f()"}], reward="code", code_timeout=seconds)


STUB = 'def double(x):\n    """Twice x."""\n'


@pytest.mark.parametrize("content", [str, lambda text: [{"type": "text", "text": text}]])
@pytest.mark.parametrize(
    "turns",
    [
        {"system": "Complete the function.", "user": STUB},
        {"user": f"Complete this:\n```python\n{STUB}```", "assistant": "Here is its body:"},
    ],
)
def test_a_body_continues_the_function_in_any_turn_of_a_chat(turns, content):
    prompt = [{"role": role, "content": content(text)} for role, text in turns.items()]
    rows = [{"prompt": prompt, "response": "    return 2 * x", "test": "assert double(2) == 4"}]
    assert rewards_of(rows, reward="code", unsafe_no_sandbox=True) == [1]


def test_a_chat_template_does_not_hide_the_function_that_a_body_continues(tokenizer):
    prompt = [{"role": "user", "content": STUB}]
    rows = [{"prompt": prompt, "response": "    return 2 * x", "test": "assert double(2) == 4"}]
    assert rewards_of(rows, reward="code", unsafe_no_sandbox=True, tokenizer=tokenizer) == [1]


def test_without_a_sandbox_code_is_refused(rollsift, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("rollsift.rewards.programs.reward._check_sandbox", check_sandbox)
    rows = [{"prompt": "p", "response": "print(1)", "data_source": "taco", "answer": "{}"}]
    file = write_jsonl(tmp_path / "r.jsonl", rows)
    for flags in ([], ["--reward", "code"]):
        assert "--unsafe_no_sandbox" in rollsift("run", "--rollouts", file, *flags, status=2).err


@pytest.mark.parametrize(
    ("built_in", "sources"),
    [
        (
            "math",
            "openai/gsm8k lighteval/MATH DigitalLearningGmbH/MATH-lighteval HuggingFaceH4/MATH-500",
        ),
        (
            "math",
            "numina_cn_k12 hiyouga/geometry3k math_dapo aime2024 hiyouga/math12k math-ai/amc23",
        ),
        ("code", "codecontests codeparrot/apps codeforces BAAI/TACO math-ai/humaneval"),
        ("exact_match", "searchR1_nq searchR1_2wikimultihopqa"),
    ],
)
def test_auto_knows_families_of_data_sources(built_in, sources):
    assert {built_in_for(source, {}) for source in sources.split()} == {built_in}


@pytest.mark.parametrize("source", ["aftermath", "claimed", "snapps", "tacoma", "ultrachat"])
def test_auto_takes_no_part_of_a_word_for_a_family(source):
    with pytest.raises(ValueError, match="no built-in reward is known"):
        built_in_for(source, {})


def test_a_wrong_answer_scores_minus_one_for_the_sources_that_verl_gives_to_math_dapo():
    sources = {"math": -1, "math_dapo_reasoning": -1, "aime24": -1, "lighteval/MATH": 0}
    rows = [{"response": "8", "answer": "7", "data_source": source} for source in sources]
    assert rewards_of(rows, num_processes=1) == list(sources.values())


def test_auto_asks_for_no_gold_where_its_grader_needs_none():
    rows = [{"response": "<think>a</think>7", "data_source": "chat"}]
    assert rewards_of(rows, source_reward={"chat": "format"}) == [1]


def test_a_row_without_a_data_source_fails_alone_whatever_the_patterns():
    rows = [{"response": "7", "answer": "7", "data_source": source} for source in ("a", None)]
    assert rewards_of(rows, source_reward={"*": "exact_match"}) == [1, "reward_error"]


@pytest.mark.slow
def test_auto_is_the_default_and_its_means_are_given_by_source(rollsift, tmp_path):
    golds = {
        "openai/gsm8k": "7",
        "math_dapo": "7",
        "mine/trivia": "7",
        "apps": '{"inputs": [""], "outputs": ["7"]}',
    }
    rows = [
        {
            "prompt": source,
            "data_source": source,
            "answer": gold,
            "response": f"print({n})" if source == "apps" else n,
        }
        for source, gold in golds.items()
        for n in "7899"
    ]
    job = ("run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), "--unsafe_no_sandbox")
    refusal = rollsift(*job, status=2).err
    assert all(word in refusal for word in ("'mine/trivia'", "--reward", "gsm8k", "searchr1"))

    run = rollsift(*job, "--source_reward", "mine/*=exact_match")
    about = run.manifest["rewards"]["auto"]
    means = {source: figures["mean"] for source, figures in about["by_data_source"].items()}
    assert means == {"openai/gsm8k": 0.25, "math_dapo": -0.5, "mine/trivia": 0.25, "apps": 0.25}
    assert sum(column(run.data, "acc")) == 4
    assert "math_dapo: mean -0.5 of 4" in run.out


@pytest.mark.slow
def test_the_overlong_penalty_hits_stored_scores_and_is_ignored_by_the_filter(rollsift, tmp_path):
    lengths = {
        "a0": (1, 90),
        "a1": (0, 80),
        "a2": (1, 110),
        "a3": (None, 100),
        "b0": (1, 10),
        "b1": (1, 95),
    }
    rows = [
        {"prompt": r[0], "response": r, "score": s, "response_length": n}
        for r, (s, n) in lengths.items()
    ]
    flags = ("--overlong_limit", 100, "--overlong_buffer", 20)
    run = rollsift("run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), *flags)
    assert by_response(run.data, "reward") == {"a0": 0.5, "a1": 0, "a2": -0.5}
    assert by_response(run.data, "reward_overlong") == {"a0": -0.5, "a1": 0, "a2": -1.5}
    assert run.manifest["rollouts"]["rejected"] == {"reward_invalid": 1, "uniform_group": 2}


@pytest.mark.slow
def test_the_penalty_counts_tokens_with_the_tokenizer_and_skips_its_padding(
    rollsift, tmp_path, tokenizer
):
    flags = (
        "--overlong_limit",
        4,
        "--overlong_buffer",
        2,
        "--overlong_factor",
        3,
        "--keep_uniform",
    )
    for response in ("one two three", [3, 4, 5, 0, 0]):
        file = write_jsonl(
            tmp_path / "r.jsonl", [{"prompt": "p", "response": response, "score": 0}]
        )
        run = rollsift("run", "--rollouts", file, *flags, "--tokenizer", tokenizer)
        assert column(run.data, "reward") == [-1.5]
    write_jsonl(file, [{"prompt": "p", "response": "text", "score": 0}])
    assert "--tokenizer" in rollsift("run", "--rollouts", file, *flags, status=2).err


def test_a_row_without_stored_token_ids_is_not_taken_for_an_empty_one(tokenizer):
    row = {"response": "one two three", "score": 0}
    rows = [row, {**row, "completion_ids": [3, 4, 5, 1]}]
    settings = {"overlong_limit": 4, "overlong_buffer": 2}
    assert rewards_of(rows, **settings, tokenizer=tokenizer) == [-0.5, -1]
    with pytest.raises(UserError, match="--tokenizer"):
        score_rows(rows, **settings)


def test_objects_that_are_no_messages_are_not_graded_as_empty_text():
    with pytest.raises(UserError, match=r"lists of \{from, value\}"):
        score_rows([{"response": [{"from": "gpt", "value": "7"}], "answer": "7"}], reward="math")
