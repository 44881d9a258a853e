"""Functions as each trainer's users write them."""

import pytest

from rollsift.errors import UserError
from tests.support import column, write_reward
from tests.transforms.rewards.calls import rewards_of, score_rows

TEXT = [{"prompt": "1+1=", "response": text, "answer": "2", "level": 3} for text in ("2", "5")]
CHAT = [{**row, "prompt": [{"role": "user", "content": "1+1="}]} for row in TEXT]


@pytest.fixture
def spec(tmp_path):
    return lambda source: f"{write_reward(tmp_path, source)}:f"


@pytest.mark.parametrize("rows", [TEXT, CHAT], ids=["text", "chat"])
@pytest.mark.parametrize(
    "source",
    [
        """
        def f(data_sources, solution_strs, ground_truths, extra_infos, **kwargs):
            return [{"score": s == g} for s, g in zip(solution_strs, ground_truths)]
        """,
        """
        import asyncio
        async def f(completions, solution, **kwargs):
            await asyncio.sleep(0)
            return [c[0]["content"] == s for c, s in zip(completions, solution)]
        """,
        """
        def f(prompts, completions, completion_ids, answer, level, scale=1):
            return [(c.strip() == a) * scale * n / 3 for c, a, n in zip(completions, answer, level)]
        """,
        """
        class ORM: ...
        class f(ORM):
            def __call__(self, completions, solution, **kwargs):
                assert all(turns[-1]["role"] == "assistant" for turns in kwargs["messages"])
                return [c == s for c, s in zip(completions, solution)]
        """,
        """
        import numpy
        def f(queries, prompts, labels, **kwargs):
            found = numpy.array([q[len(p):] == l for q, p, l in zip(queries, prompts, labels)])
            return {"rewards": found, "scores": found, "extra_logs": {"mean": found.mean()}}
        """,
        """
        def f(queries, prompts, answers):
            return [query.endswith(answer) for query, answer in zip(queries, answers)]
        """,
    ],
    ids=["verl batch", "TRL async turns", "TRL columns", "ms-swift", "OpenRLHF", "older OpenRLHF"],
)
def test_each_trainers_function_runs_unchanged(spec, source, rows):
    assert rewards_of(rows, reward=spec(source)) == [1, 0]


@pytest.mark.parametrize(("rows", "length"), [(TEXT, "str"), (CHAT, "list")])
def test_completions_are_turns_where_the_prompt_is_a_chat(spec, rows, length):
    source = f"def f(completions, **_): return [isinstance(c, {length}) for c in completions]"
    assert rewards_of(rows, reward=spec(source)) == [1, 1]


def test_what_a_batch_function_logs_for_each_rollout_becomes_columns(spec):
    source = """
        def f(completions, log_extra, log_metric, trainer_state):
            log_extra("twice", [c * 2 for c in completions])
            log_metric("mean", 0.5)
            return [1, 0]
    """
    assert column(score_rows(TEXT, reward=spec(source))[0], "twice") == ["22", "55"]


def test_openrlhfs_scores_are_the_filters_metric(rollsift, spec, tmp_path):
    (tmp_path / "r.csv").write_text("input,output\na,x\na,xx\nb,x\nb,y\n")
    source = """
        def f(queries, prompts, labels):
            rewards = [len(q) + ("y" in q) for q in queries]
            return {"rewards": rewards, "scores": ["x" in q for q in queries]}
    """
    run = rollsift("run", "--rollouts", tmp_path / "r.csv", "--reward", spec(source))
    assert column(run.data, "prompt") == ["b", "b"]


def test_kwargs_go_to_the_rewards_that_take_them(tmp_path):
    source = """
        def plain(solution_str): return 1
        def scaled(data_source, solution_str, ground_truth, extra_info, scale, bias=0):
            return scale + bias
        class Made:
            def __init__(self, scale): self.scale = scale
            def __call__(self, completions): return [self.scale] * len(completions)
    """
    specs = [f"{write_reward(tmp_path, source)}:{name}" for name in ("plain", "scaled", "Made")]
    (row,), _ = score_rows(
        TEXT[:1], reward=specs, reward_kwargs={"scale": 10, "scaled": {"bias": 5}}
    )
    assert (row["reward_plain"], row["reward_scaled"], row["reward_Made"]) == (1, 15, 10)
    for kwargs in ({"scale": 1, "bais": 5}, {"scale": 1, "plain": {"bias": 5}}):
        with pytest.raises(UserError, match=f"no reward takes '{list(kwargs)[1]}'"):
            score_rows(TEXT, reward=specs, reward_kwargs=kwargs)


def test_a_column_that_a_function_names_must_exist(spec):
    with pytest.raises(UserError, match=r"needs a column difficulty.*prompt, response, answer"):
        score_rows(TEXT, reward=spec("def f(completions, difficulty): ..."))


@pytest.mark.parametrize("in_package", [False, True])
def test_a_file_imports_its_neighbours(tmp_path, in_package):
    folder = tmp_path / "graders"
    folder.mkdir()
    (folder / "weights.py").write_text("HALF = 0.5")
    if in_package:
        (folder / "__init__.py").touch()
    source = f"from {'.' * in_package}weights import HALF\ndef f(solution_str): return HALF"
    assert rewards_of(TEXT, reward=f"{write_reward(folder, source)}:f") == [0.5, 0.5]


def test_token_ids_are_decoded_without_special_tokens(spec, tokenizer):
    rows = [{"prompt": [0, 0, 3], "response": [4, 5, 1, 6, 6], "response_length": 3}]
    source = """
        def f(prompts, completions, completion_ids):
            return [(prompts, completions, completion_ids) == (["one"], ["two three"], [[4, 5, 1]])]
    """
    assert rewards_of(rows, reward=spec(source), tokenizer=tokenizer) == [1]
    with pytest.raises(UserError, match="--tokenizer"):
        score_rows(rows, reward=spec(source))


def test_a_chat_prompt_reaches_openrlhf_through_the_tokenizers_template(spec, tokenizer):
    source = "def f(queries): return [q == 'user 1+1= <eos> assistant 2' for q in queries]"
    assert rewards_of(CHAT, reward=spec(source), tokenizer=tokenizer) == [1, 0]
