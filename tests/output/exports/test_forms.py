import json

import pytest

from rollsift.errors import UserError
from tests.output.exports.batches import assistant, export, user
from tests.support import scored

SYSTEM = {"role": "system", "content": "Be brief."}


def pair(prompt, good, bad, **more):
    return [
        {"prompt": prompt, "response": response, "score": score, **more}
        for response, score in ((good, 1), (bad, 0))
    ]


@pytest.mark.parametrize(
    ("prompt", "good", "expected"),
    [
        ([SYSTEM, user("q")], "yes", [SYSTEM, user("q")]),
        ([user("q"), assistant("the reference")], "yes", [user("q")]),
        ([user("q"), None], "yes", [user("q")]),
        ("q", [assistant("yes")], [user("q")]),
        ("q", [user("q"), assistant("yes")], [user("q")]),
        (
            [user("p"), assistant("a"), user("q")],
            [user("p"), assistant("a"), user("q"), assistant("yes")],
            [user("p"), assistant("a"), user("q")],
        ),
    ],
)
def test_messages_on_either_side_make_messages_of_both(prompt, good, expected):
    rows = pair(prompt, good, "" if good == "yes" else [])
    assert export("dpo", rows).rows == [
        {"prompt": expected, "chosen": [assistant("yes")], "rejected": [assistant("")]}
    ]
    assert export("sft", rows).rows == [{"messages": [*expected, assistant("yes")]}]


def test_a_system_turn_that_only_one_response_holds_is_kept_and_makes_another_prompt():
    whole = [SYSTEM, user("q"), assistant("yes")]
    rows = pair("q", whole, [assistant("no")])
    assert export("sft", rows).rows == [{"messages": whole}]
    assert export("dpo", rows).rows == []


def test_plain_text_becomes_messages_unless_it_is_raw():
    rows, asked = pair("q", "yes", "no"), [user("q")]
    assert export("dpo", rows).rows == [
        {"prompt": asked, "chosen": [assistant("yes")], "rejected": [assistant("no")]}
    ]
    raw = {name: export(name, rows, {"is_raw": True}).rows[0] for name in ("sft", "dpo")}
    assert raw == {
        "sft": {"prompt": "q", "completion": "yes"},
        "dpo": {"prompt": "q", "chosen": "yes", "rejected": "no"},
    }


def test_a_response_keeps_its_turns_and_no_turn_gets_the_keys_of_another():
    def calling(**arguments):
        call = assistant("") | {"tool_calls": [{"name": "f", "arguments": arguments}]}
        return [
            call,
            {"role": "tool", "content": "4"},
            assistant("four"),
            user("ok"),
            assistant("!"),
        ]

    (row,) = export("dpo", pair("q", calling(x=1), calling(y="z"))).rows
    assert list(map(json.loads, row["chosen"])) == calling(x=1)
    assert list(map(json.loads, row["rejected"])) == calling(y="z")


def test_a_prompt_of_parts_joins_a_response_of_text():
    prompt = [user([{"type": "image"}, {"type": "text", "text": "q"}])]
    (row,) = export("sft", pair(prompt, "yes", "no")).rows
    reply = assistant([{"type": "text", "text": "yes"}])  # a processor's template wants parts
    assert list(map(json.loads, row["messages"])) == [*prompt, reply]


def test_the_tools_of_a_batch_request_are_exported():
    (row,) = export("sft", pair("p", "yes", "no", body={"tools": [{"type": "function"}]})).rows
    assert row["tools"] == '[{"type": "function"}]'


def test_tools_are_json_text_with_only_their_own_parameters():
    tools = [{"type": "function", "parameters": {name: {"type": "string"}}} for name in "ab"]
    for stored in (tools, json.dumps(tools), list(map(json.dumps, tools))):
        rows = pair("p", "yes", "no", tools=stored) + pair("q", "yes", "no")
        assert [row["tools"] for row in export("sft", rows).rows] == [json.dumps(tools), None]


@pytest.mark.parametrize(
    ("stored", "image"),
    [
        ({"images": ["a.png"]}, {"bytes": None, "path": "a.png"}),
        ({"image": b"png"}, {"bytes": b"png", "path": None}),
        ({"images": [{"bytes": b"png"}]}, {"bytes": b"png", "path": None}),
    ],
)
def test_images_get_one_form(stored, image):
    rows = pair("<image>p", "yes", "no", **stored) + pair("q", "yes", "no")
    for name in ("dpo", "verl"):
        exported = export(name, rows)
        assert [row["images"] for row in exported.rows] == [[image], []]
        assert "<image>" not in exported.warnings
    assert export("verl", pair("p", "yes", "no", **stored)).rows[0]["prompt"] == [user("<image>p")]


def test_a_column_without_images_does_not_make_a_set_for_vision_models():
    assert list(export("sft", pair("p", "yes", "no", images=[], tools=None)).rows[0]) == [
        "messages"
    ]


def test_templated_text_is_never_templated_again():
    text = "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n<think>\n"
    rows, whole = pair(text, "so</think>yes", "no"), assistant("<think>\nso</think>yes")
    assert export("dpo", rows).rows == [
        {"prompt": text, "chosen": "so</think>yes", "rejected": "no"}
    ]
    assert export("sft", rows).rows == [{"messages": [user("q"), whole]}]
    assert export("verl", rows).rows[0]["prompt"] == [user("q")]
    mixed = export("dpo", rows + pair("plain", "yes", "no")).rows
    assert [(row["prompt"], row["chosen"]) for row in mixed] == [
        ([user("q")], [whole]),
        ([user("plain")], [assistant("yes")]),
    ]


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [
        ("Is it 1 or 2?", "Is it 1 or 2?\nA. 1\nB. 2"),
        ([SYSTEM, user("q")], "q\nA. 1\nB. 2"),
        ("<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n", "q\nA. 1\nB. 2"),
        ("q (A) $1$ (B) $2$. Give a letter.", None),
        ("q\n1) 1\n2) 2", None),
    ],
)
def test_a_question_gets_its_options_unless_it_has_them(prompt, asked):
    rows = pair(prompt, "B", "A", choices=["1", "2"], answer=1)
    (verl,), (sft,) = (export(name, rows).rows for name in ("verl", "sft"))
    assert verl["prompt"][-1] == sft["messages"][-2] == user(asked or prompt)
    assert verl["reward_model"]["ground_truth"] == "B"


def test_token_ids_are_decoded_and_a_text_prompt_keeps_its_markers(tokenizer):
    rows = pair([7, 3, 1, 8], [4, 1, 0], [5, 6, 6], response_length=2)
    assert export("dpo", rows, {"tokenizer": tokenizer}).rows == [
        {"prompt": "user one <eos> assistant", "chosen": "two", "rejected": "three four"}
    ]
    (row,) = export("sft", rows, {"tokenizer": tokenizer}).rows
    assert row["messages"] == [user("user one assistant"), assistant("two")]


def test_a_bos_that_the_trainer_adds_again_is_not_exported(tokenizer, tmp_path):
    from tokenizers.processors import TemplateProcessing
    from transformers import AutoTokenizer

    policy = AutoTokenizer.from_pretrained(tokenizer, bos_token="<unk>")
    policy.backend_tokenizer.post_processor = TemplateProcessing(
        single="<unk> $A", special_tokens=[("<unk>", 2)]
    )
    policy.save_pretrained(tmp_path)
    (row,) = export("dpo", pair([2, 3, 1], [4], [5]), {"tokenizer": str(tmp_path)}).rows
    assert policy(row["prompt"])["input_ids"] == [2, 3, 1]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([1, 2], "Give --tokenizer"),
        ([{"from": "human", "value": "q"}], r"lists of \{from, value\}"),
    ],
)
def test_a_prompt_that_cannot_become_text_or_messages_is_refused(prompt, message):
    with pytest.raises(UserError, match=message):
        export("dpo", pair(prompt, "yes", "no"))


def test_a_verl_row_comes_back_as_it_was_with_its_pass_rate():
    row = {
        "data_source": "openai/gsm8k",
        "ability": "math",
        "reward_model": {"style": "model", "ground_truth": {"target": ["4"]}},
        "extra_info": {"index": 3, "tools_kwargs": {"calc": {"x": 1}}, "pass_rate": 0.1},
        "agent_name": "tool_agent",
    }
    exported = export("verl", pair([user("q")], "yes", "no", **row))
    extra_info = {**row["extra_info"], "input_pass_rate": 0.1, "pass_rate": 0.5}
    extra_info["prompt_messages"] = [user("q")]
    assert exported.rows == [{**row, "prompt": [user("q")], "extra_info": extra_info}]
    assert not exported.warnings


def test_other_rows_get_every_key_that_verl_reads():
    rows = [{**row, "extra_info": "note"} for row in scored(a=[1], b=[0])]
    rows[0]["answer"] = 42
    exported = export("verl", rows)
    assert len({row["extra_info"].pop("index") for row in exported.rows}) == 2
    assert exported.rows[0] == {
        "data_source": "unknown",
        "prompt": [user("a")],
        "ability": None,
        "reward_model": {"style": "rule", "ground_truth": "42"},
        "extra_info": {"input_extra_info": "note", "pass_rate": 1, "prompt_messages": [user("a")]},
    }
    assert "have 'unknown': 2" in exported.warnings
    assert "without a ground truth: 1" in exported.warnings
