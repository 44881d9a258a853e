"""No turn of a conversation is lost, and only the policy's own words are graded."""

import json
import random
import re
from importlib import resources

import pyarrow.parquet as pq
import pytest

from rollsift.curation.tokenizer import load_tokenizer
from tests.support import SHARED, column, needs_shared, write_jsonl, write_reward

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
ECHO = """
    def compute_score(solution_str, ground_truth):
        return {"score": ground_truth in solution_str, "graded": solution_str}
"""


def trajectory(rng, task, number):
    """Steps of (kind, words). Each has a word of its own, such as `tool_0_1_2`."""
    kinds = []
    for _ in range(rng.randrange(3)):
        kinds += rng.choice([["call", "tool"], ["call", "tool"], ["assistant", "user"]])
    own = [(kind, f"{kind}_{task}_{number}_{n}") for n, kind in enumerate([*kinds, "assistant"])]
    return [("system", f"system_{task}"), ("user", f"user_{task}")], own


def openai(steps):
    def message(kind, words):
        if kind != "call":
            return {"role": kind, "content": words} | (
                {"tool_call_id": "c"} if kind == "tool" else {}
            )
        function = {"name": "look", "arguments": json.dumps({"q": words})}
        call = {"id": "c", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    return [message(*step) for step in steps]


def written_out(steps, roles, keys):
    """A call is a turn of its own, in ShareGPT and ms-swift."""
    call = lambda words: json.dumps({"name": "look", "arguments": {"q": words}})  # noqa: E731
    pairs = ((roles.get(k, k), call(words) if k == "call" else words) for k, words in steps)
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


def items(steps):
    """Of OpenAI's Responses API."""
    made = []
    for kind, words in steps:
        if kind == "call":
            call = {"call_id": "c", "name": "look", "arguments": json.dumps({"q": words})}
            made += [{"type": "reasoning", "summary": []}, {"type": "function_call"} | call]
        elif kind == "tool":
            made.append({"type": "function_call_output", "call_id": "c", "output": words})
        else:
            part = {"type": "output_text" if kind == "assistant" else "input_text", "text": words}
            made.append({"type": "message", "role": kind, "content": [part]})
    return made


def anthropic(steps):
    def message(kind, words):
        if kind == "call":
            return "assistant", {
                "type": "tool_use",
                "id": "c",
                "name": "look",
                "input": {"q": words},
            }
        if kind == "tool":
            return "user", {"type": "tool_result", "tool_use_id": "c", "content": words}
        return kind, {"type": "text", "text": words}

    return [{"role": role, "content": [block]} for role, block in (message(*s) for s in steps)]


SHAREGPT = {"user": "human", "assistant": "gpt", "call": "function_call", "tool": "observation"}
SWIFT = {"call": "tool_call", "tool": "tool_response"}
FORMS = {
    "messages": lambda asked, own: {"messages": openai(asked + own)},
    "verifiers": lambda asked, own: {"prompt": openai(asked), "completion": openai(own)},
    "all in the response": lambda asked, own: (
        {"prompt": asked[1][1]} | {"response": openai(asked + own)}
    ),
    "ShareGPT": lambda asked, own: {
        "system": asked[0][1],
        "conversations": written_out(asked[1:] + own, SHAREGPT, ("from", "value")),
    },
    "ms-swift": lambda asked, own: {
        "messages": written_out(asked + own, SWIFT, ("role", "content"))
    },
    "NeMo Gym": lambda asked, own: {
        "responses_create_params": {"input": items(asked)},
        "response": {"output": items(own)},
    },
    "Anthropic": lambda asked, own: {"messages": anthropic(asked + own)},
}


@pytest.fixture
def render(tokenizer):
    """Through the templates of real models, which TRL ships."""

    def rendered(chat, tools=None, asking=False):
        return [
            load_tokenizer(tokenizer).apply_chat_template(
                chat,
                tools=tools and json.loads(tools),
                chat_template=(resources.files("trl") / f"chat_templates/{name}.jinja").read_text(),
                add_generation_prompt=asking,
                tokenize=False,
            )
            for name in ("qwen2_5", "qwen3", "llama3_1")
        ]

    return rendered


def words_in(text):
    return re.findall(r"(?:system|user|assistant|call|tool)(?:_\d+)+", text)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_every_turn_reaches_every_export_once_and_in_order(run, render, tmp_path, form):
    rng = random.Random(form)
    made = [(trajectory(rng, task, n), task) for task in range(6) for n in range(2)]
    rows = [
        FORMS[form](*steps) | {"answer": f"assistant_{task}_0", "tools": TOOLS, "data_source": "s"}
        for steps, task in made
    ]
    found = run(
        *(rows, "--response_turns", "all", "--k", "all", "--keep_order"),
        *("--reward", f"{write_reward(tmp_path, ECHO)}:compute_score"),
        *(flag for name in ("sft", "dpo", "kto", "verl") for flag in ("--export", name)),
    )
    assert (column(found.groups, "size"), found.err) == ([2] * 6, "")
    said = [[words for kind, words in own if kind == "assistant"] for (_, own), _ in made]
    assert sorted(map(words_in, column(found.data, "graded"))) == sorted(said)

    def check(export, chat_of, wanted, asking=False):
        texts = [render(chat_of(row), row.get("tools"), asking) for row in found.dataset(export)]
        for by_one_template in zip(*texts, strict=True):
            assert sorted(map(words_in, by_one_template)) == sorted(wanted)
            assert not any("None" in text or '\\"q' in text for text in by_one_template)

    whole = [[words for _, words in asked + own] for (asked, own), _ in made]
    check("sft", lambda row: row["messages"], whole[::2])
    check("dpo", lambda row: row["prompt"] + row["chosen"], whole[::2])
    check("dpo", lambda row: row["prompt"] + row["rejected"], whole[1::2])
    check("kto", lambda row: row["prompt"] + row["completion"], whole)
    check("verl", lambda row: row["prompt"], [each[:2] for each in whole[::2]], asking=True)


@pytest.mark.parametrize("form", ["messages", "ShareGPT"])
def test_the_last_turn_of_trajectories_can_be_asked_for_and_a_warning_says_so(run, render, form):
    asked = [("system", "system_0"), ("user", "user_0")]
    made = [
        [("call", f"call_{n}"), ("tool", f"tool_{n}"), ("assistant", f"assistant_{n}")]
        for n in "01"
    ]
    rows = [FORMS[form](asked, own) | {"score": 1} for own in made]
    found = run(rows, "--response_turns", "last", "--export", "sft")
    assert sorted(column(found.data, "response")) == ["assistant_0", "assistant_1"]
    assert "give --response_turns all" in found.err
    exported = [words_in(render(row["messages"])[0]) for row in found.dataset("sft")]
    assert sorted(exported) == [[words for _, words in asked + own] for own in made]


def test_a_prompt_that_only_names_the_task_gives_way_to_the_turns_in_the_response(run):
    chat = openai([("system", "rules"), ("user", "a refund"), ("assistant", "no")])
    found = run([{"prompt": "task 7", "response": chat, "reward": 1}], "--export", "sft")
    assert column(found.dataset("sft"), "messages") == [chat]
    assert "the response holds a whole conversation" in found.err


def test_a_message_in_no_known_form_costs_its_row(run):
    good = openai([("user", "q"), ("assistant", "a")])
    chats = (good, [good[0], {"said": "a"}], good)
    rows = [{"messages": chat, "score": score} for score, chat in enumerate(chats)]
    found = run(rows, "--k", "all")
    assert len(found.data) == 2
    assert column(found.rejects, "detail") == ['message 2 is in no known form: {"said":"a"}']


@needs_shared
@pytest.mark.parametrize(
    ("name", "sizes", "exported"), [("gym_math", [1] * 5, 3), ("verifiers_math", [3] * 5, 5)]
)
def test_real_agent_runs_go_through_to_sft_with_no_flag(rollsift, render, name, sizes, exported):
    path = SHARED / f"data/agents/{name}.jsonl"
    found = rollsift("run", "--rollouts", path, "--export", "sft")
    rows = list(found.dataset("sft"))
    assert (column(found.groups, "size"), len(rows)) == (sizes, exported)
    for row in rows:
        for text in render(row["messages"], row.get("tools")):
            assert row["messages"][-1]["content"].strip() in text


def test_instructions_beside_messages_are_their_first_turn(run):
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    done = run([{"system": text, "messages": chat, "reward": 1} for text in ("Terse", "Long")])
    assert len(done.groups) == 2
    assert sorted(row["prompt"][0]["content"] for row in done.data) == ["Long", "Terse"]


def test_sft_takes_the_joined_chat_for_a_templated_prompt(run, tmp_path):
    chat = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt_id": 1, "prompt": chat}])
    rows = [
        {"prompt_id": 1, "prompt": "<|im_start|>user\nq<|im_end|>\n", "response": "a", "score": 1}
    ]
    done = run(rows, "--prompts", prompts, "--export", "sft")
    (row,) = pq.read_table(done.folder / "export/sft").to_pylist()
    assert row["messages"] == [*chat, {"role": "assistant", "content": "a"}]


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_a_list_of_mixed_objects_may_be_null_in_every_kept_row(run, form):
    calls = [{"argument": 1}, {"argument": "one"}]
    rows = [
        {"prompt": "dropped", "response": "a", "score": 0, "calls": calls},
        {"prompt": "dropped", "response": "b", "score": 0, "calls": calls},
        {"prompt": "kept", "response": "c", "score": 0, "calls": None},
        {"prompt": "kept", "response": "d", "score": 1, "calls": None},
    ]
    done = run(rows, "--output_format", form)
    assert [(row["response"], row["calls"]) for row in done.data] == [("c", None), ("d", None)]
