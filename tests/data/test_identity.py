import json
import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollsift.data import as_written, chat, identity


def key(**row):
    return identity.prompt_keys(as_written.from_rows([row]))[0].as_py()


def turns(*said, roles=("system", "user")):
    return [{"role": r, "content": c} for r, c in zip(roles[-len(said) :], said, strict=True)]


def spaced_by_hand(text):
    def one(run):
        _, line_break, indent = run[0].replace("\r", "\n").rpartition("\n")
        return " " * (1 + len(indent) * bool(line_break))

    return re.sub(r"\s+", one, text.strip())


@given(st.lists(st.none() | st.text("ab é\n\r\t", max_size=12), max_size=6), st.integers(0, 2))
def test_white_space_is_one_space_except_for_indentation(texts, skip):
    found = identity.single_spaced(pa.array(texts, pa.string())[skip:]).to_pylist()
    assert found == [text and spaced_by_hand(text) for text in texts[skip:]]


TOOL = {"type": "function", "function": {"name": "add"}}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"prompt": "a b"}, {"prompt": "\u3000a \r\n\r\nb\n"}),
        ({"prompt": "a b"}, {"prompt": turns(" a  b")}),
        ({"prompt": turns("s", "a")}, {"prompt": turns("s\n", [{"type": "text", "text": "a "}])}),
        ({"prompt": "a", "choices": ["1", "2"]}, {"prompt": "a", "options": "[1, 2]"}),
        ({"prompt": "a", "choices": ["x"]}, {"prompt": "a", "choices": {"text": ["x"]}}),
        ({"prompt": "a", "images": ["x"]}, {"prompt": "a", "image": {"bytes": None, "path": "x"}}),
        ({"prompt": "a", "images": [], "choices": None, "tools": []}, {"prompt": "a"}),
        ({"prompt": "a", "tools": [TOOL]}, {"prompt": "a", "tools": json.dumps([TOOL])}),
        ({"prompt": "a", "options": {"seed": 1}, "tools": ["used"]}, {"prompt": "a"}),
        ({"prompt": "a", "video": "the clip that it describes.mp4"}, {"prompt": "a"}),
    ],
)
def test_these_are_one_prompt(one, other):
    assert key(**one) == key(**other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"prompt": "1 2"}, {"prompt": "12"}),
        ({"prompt": "if a:\n  b\n  c"}, {"prompt": "if a:\n  b\nc"}),
        ({"prompt": turns("s", "a")}, {"prompt": turns("t", "a")}),
        ({"prompt": "a", "choices": ["1", "2"]}, {"prompt": "a", "choices": ["2", "1"]}),
        ({"prompt": "a", "image": b"x"}, {"prompt": "a", "image": b"y"}),
        ({"prompt": "a", "tools": [TOOL]}, {"prompt": "a"}),
    ],
)
def test_these_are_two_prompts(one, other):
    assert key(**one) != key(**other)


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nWhy?<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<|start|>system<|message|>Be brief.<|end|><|start|>user<|message|>Why?<|end|>"
        "<|start|>assistant",
        "<\uff5cbegin\u2581of\u2581sentence\uff5c>Be brief.<\uff5cUser\uff5c>Why?"
        "<\uff5cAssistant\uff5c>",
        "<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nWhy? [/INST]",
        "<s>[SYSTEM_PROMPT]Be brief.[/SYSTEM_PROMPT][INST]Why?[/INST]",
        "<|system|>\nBe brief.<|end|>\n<|user|>\nWhy?<|end|>\n<|assistant|>\n",
        "system\nBe brief.\nuser\nWhy?\nassistant\n",
    ],
)
def test_the_messages_are_found_in_templated_text(text):
    assert chat.chat_in(text) == turns("Be brief.", "Why?")
    assert identity.question_of(text) == "Why?"


@pytest.mark.parametrize("dress", [str, turns, lambda text: turns("s", text)])
@pytest.mark.parametrize("question", ["Which?", "Read:\nA. this\nB. that\nWhich hold? "])
def test_options_that_were_put_into_a_prompt_leave_its_key(dress, question):
    prompt, listed = dress(question), ["x\n  y", "", "(B) z "]
    asked = chat.with_options(prompt, listed)
    assert asked != prompt
    assert (
        key(prompt=prompt, choices=listed) == key(prompt=asked) == key(prompt=asked, choices=listed)
    )
    assert key(prompt=asked) != key(prompt=chat.with_options(prompt, listed[::-1]))
