import random
from collections import Counter

import pytest

from rollsift.generation.chat_server import read_choices
from tests.generation.generating import generate
from tests.generation.mangling import mangled
from tests.generation.openai_server import serve
from tests.support import column

PLAIN = {"message": {"content": "4"}, "finish_reason": "stop"}


def read(choice):
    """The sample of this choice, which leaves its sibling alone."""
    sample, sibling = read_choices({"choices": [{**PLAIN, **choice}, PLAIN]}, 2, 100, str)
    assert (sibling.text, sibling.error) == ("4", None)
    return sample


@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ({"finish_reason": {"type": "stop"}}, "finish_reason is not text: {'type': 'stop'}"),
        ({"finish_reason": "content_filter"}, "ended it with 'content_filter'"),
        ({"finish_reason": "server_interrupted"}, "ended it with 'server_interrupted'"),
        ({"finish_reason": "abort"}, "ended it with 'abort'"),
        ({"message": {"content": None, "refusal": "I can't"}}, 'a refusal: "I can\'t"'),
        ({"message": {"content": 4}}, "content is not text: 4"),
        ({"message": {"tool_calls": [1]}}, "tool_calls are [1]"),
        ({"token_ids": [2**63]}, "token ids are [9223372036854775808]"),
    ],
)
def test_an_unfinished_or_odd_choice_fails_alone_and_says_why(choice, said):
    assert said in read(choice).error


@pytest.mark.parametrize(
    ("message", "why", "text"),
    [
        ({"reasoning_content": "hm", "content": "4"}, "stop", "<think>hm</think>4"),
        ({"reasoning": "hm", "content": None}, "length", "<think>hm"),
        ({"content": None, "tool_calls": [{"function": {"name": "f"}}]}, "stop", '{"name": "f"}'),
    ],
)
def test_what_the_server_parsed_out_is_put_back(message, why, text):
    assert read({"message": message, "finish_reason": why}).text == text


@pytest.mark.parametrize(
    ("kind", "count", "raw"),
    [
        ("vllm", 2, False),
        pytest.param("sglang", 1, False, marks=pytest.mark.slow),
        pytest.param("vllm", 1, True, marks=pytest.mark.slow),
    ],
)
def test_no_mangled_reply_ends_the_run_or_touches_another_prompt(tmp_path, kind, count, raw):
    prompts = [f"{'odd' if number % 4 else 'plain'} {number}" for number in range(400)]
    how = {
        "num_generations": count,
        "raw_prompts": raw,
        "cache": tmp_path,
    }
    with serve(kind) as server:
        server.mangle = lambda asked, reply: (
            mangled(reply, random.Random(f"{kind} {asked}")) if "odd" in asked else reply
        )
        kept, rejected = generate(server.address, prompts, **how)
        server.mangle = lambda asked, reply: reply
        resumed, _ = generate(server.address, prompts, **how)
    assert len(kept) + len(rejected) == len(resumed) == 400 * count
    assert set(column(rejected, "reason")) == {"generation_failed"}
    assert all(0 < len(detail) <= 500 for detail in column(rejected, "detail"))
    plain = Counter(row["response"] for row in kept if "plain" in row["prompt"])
    assert plain == {"it is 0": 100 * count}
    by_id = {row["rollout_id"]: row for row in resumed}
    assert all(by_id[row["rollout_id"]] == row for row in kept)
