"""Functions as each trainer's users write them."""

import pytest

from rollsift.errors import UserError
from rollsift.rewards.budget import FAILURES
from tests.rewards.calls import rewards_of, score_rows
from tests.support import column, write_reward

TEXT = [{"prompt": "1+1=", "response": text, "answer": "2", "level": 3} for text in ("2", "5")]
CHAT = [{**row, "prompt": [{"role": "user", "content": "1+1="}]} for row in TEXT]


@pytest.fixture
def spec(tmp_path):
    return lambda source: f"{write_reward(tmp_path, source)}:f"


@pytest.mark.slow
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


@pytest.mark.slow
def test_openrlhfs_scores_are_the_filters_metric(rollsift, spec, tmp_path):
    (tmp_path / "r.csv").write_text("input,output\na,x\na,xx\nb,x\nb,y\n")
    source = """
        def f(queries, prompts, labels):
            rewards = [len(q) + ("y" in q) for q in queries]
            return {"rewards": rewards, "scores": ["x" in q for q in queries]}
    """
    run = rollsift("run", "--rollouts", tmp_path / "r.csv", "--reward", spec(source))
    assert column(run.data, "prompt") == ["b", "b"]


@pytest.mark.slow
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
    source = "def f(queries): return [q == 'user 1+1= <eos> assistant 2<eos>' for q in queries]"
    assert rewards_of(CHAT, reward=spec(source), tokenizer=tokenizer) == [1, 0]


@pytest.mark.parametrize(
    "signature",
    ["text, ground_truth", "text, ground_truth, use_boxed=True, format_score=0.1"],
)
def test_the_parameter_before_the_ground_truth_is_the_response(spec, signature):
    source = f"def f({signature}): return text == ground_truth"
    assert rewards_of(TEXT, reward=spec(source)) == [1, 0]


@pytest.mark.parametrize(
    "signature", ["solution_str, ground_truth, scale, bias=None", "text, gold, strict=True, b=0.1"]
)
def test_four_parameters_in_another_order_are_refused(spec, signature):
    with pytest.raises(UserError, match="cannot fill"):
        score_rows(TEXT, reward=spec(f"def f({signature}): return 0"))


def test_four_parameters_that_all_have_defaults_are_filled_by_position(spec):
    source = "def f(source=None, text=None, gold=None, info=None): return text == gold"
    assert rewards_of(TEXT, reward=spec(source)) == [1, 0]


def test_a_bug_in_a_function_of_text_does_not_get_it_called_with_turns(spec):
    source = """
        import re
        def f(completions):
            return [int(re.search(r"# (\\d)", c).group(1)) if "#" in c else 0 for c in completions]
    """
    rows = [{"prompt": "p", "response": text} for text in ("# 7", "# x", "# 3")]
    assert rewards_of(rows, reward=spec(source)) == [7, "reward_error", 3]


@pytest.mark.slow
def test_a_function_of_turns_scores_an_empty_response_and_shows_its_own_error(spec):
    source = "def f(completions): return [1 / (len(c[0]['content']) - 1) for c in completions]"
    rows = [{"prompt": "p", "response": text} for text in ("", "a", "abc")]
    assert rewards_of(rows, reward=spec(source)) == [-1, "reward_error", 0.5]
    ((_, _, sort),) = score_rows(rows, reward=spec(source))[1][FAILURES]
    assert sort.startswith("ZeroDivisionError")


def test_a_factory_makes_the_reward_from_its_kwargs(spec, tokenizer):
    source = """
        def f(limit, penalty=-1.0):
            return lambda completion_ids, **_: [penalty * (len(i) > limit) for i in completion_ids]
    """
    rows = [{"response": "one"}, {"response": "one two three"}]
    settings = {"reward": spec(source), "reward_kwargs": {"limit": 2}}
    assert rewards_of(rows, **settings, tokenizer=tokenizer) == [0, -1]
    with pytest.raises(UserError, match=r"needs token ids.*--tokenizer"):
        score_rows(rows, **settings)


def test_an_ms_swift_class_gets_its_args_and_the_token_ids(spec):
    source = """
        class f:
            def __init__(self, args=None, **kwargs): self.unit = args.unit
            def __call__(self, infer_requests, **kwargs):
                pairs = zip(infer_requests, kwargs["response_token_ids"])
                return [int(text) + len(ids) * self.unit for text, ids in pairs]
    """
    rows = [{**row, "completion_ids": [8, 9]} for row in TEXT]
    assert rewards_of(rows, reward=spec(source), reward_kwargs={"args": {"unit": 10}}) == [22, 25]
    with pytest.raises(UserError, match=r"reads args\.unit"):
        score_rows(rows, reward=spec(source))


@pytest.mark.slow
def test_one_rewards_scores_are_not_the_metric_of_several(rollsift, spec, tmp_path):
    (tmp_path / "r.csv").write_text("input,output,right\na,x,1\na,y,0\n")
    source = "def f(queries): return {'rewards': [1] * len(queries), 'scores': [[1], [1]]}"
    rewards = ("--reward", spec(source), "--reward", "column:right")
    run = rollsift("run", "--rollouts", tmp_path / "r.csv", *rewards)
    assert (column(run.data, "reward"), column(run.data, "f_scores")) == ([2, 1], [1, 1])


@pytest.mark.parametrize(
    "source",
    [
        "def f(solution_str, extra_info=None): return extra_info == {}",
        "def f(a, b, c, d): return d == {}",
        "def f(solution_strs, extra_infos): return [info == {} for info in extra_infos]",
    ],
)
def test_extra_info_is_a_dict_without_such_a_column(spec, source):
    assert rewards_of(TEXT, reward=spec(source)) == [1, 1]


@pytest.mark.slow
def test_the_summary_counts_the_rollouts_for_which_a_function_got_no_ground_truth(run, spec):
    reward = spec("def f(response, ground_truth): return response == ground_truth")
    rows = [*TEXT, {"prompt": "q", "response": "2"}]
    assert "1 rollout: no ground truth" in run(rows, "--reward", reward).out


@pytest.mark.slow
def test_async_calls_run_as_many_at_once_as_asked_each_under_its_own_timeout(spec, tmp_path):
    source = """
        import asyncio, os, pathlib
        async def f(response, folder):
            pathlib.Path(folder, str(os.getpid())).touch()
            while len(os.listdir(folder)) < 5 or response == "hang":
                await asyncio.sleep(0.02)
            return 1
    """
    (folder := tmp_path / "callers").mkdir()
    rows = [{"response": text} for text in ["hang", *["a"] * 11]]
    settings = {"reward_kwargs": {"folder": str(folder)}, "http_concurrency": 5, "timeout": 5}
    scores = rewards_of(rows, reward=spec(source), num_processes=1, **settings)
    assert scores == ["reward_timeout", *[1] * 11]
    assert len(list(folder.iterdir())) <= 6  # one may have replaced that which hung


def graders_in(folder, value, helper="utils", init=None):
    folder.mkdir()
    (folder / f"{helper}.py").write_text(f"VALUE = {value}")
    if init is not None:
        (folder / "__init__.py").write_text(init)
    source = f"def f(solution_str):\n    import {helper}\n    return {helper}.VALUE"
    return f"{folder.name}={write_reward(folder, source)}:f"


def test_a_neighbour_comes_before_the_working_folders_module(tmp_path, monkeypatch):
    (tmp_path / "utils.py").write_text("VALUE = 99")
    monkeypatch.chdir(tmp_path)
    assert rewards_of(TEXT, reward=graders_in(tmp_path / "a", 1)) == [1, 1]


def test_two_rewards_never_share_a_neighbour_by_its_name(tmp_path):
    first = graders_in(tmp_path / "a", 1)
    assert rewards_of(TEXT, reward=[first, graders_in(tmp_path / "b", 10, "other")]) == [11, 11]
    with pytest.raises(UserError, match="two rewards import 'utils'"):
        rewards_of(TEXT, reward=[first, graders_in(tmp_path / "c", 10)])


def test_a_file_runs_although_its_package_cannot_be_imported(tmp_path):
    assert rewards_of(TEXT, reward=graders_in(tmp_path / "a", 1, init="import absent")) == [1, 1]
