"""Rollouts in the shapes that other tools write, read with no flag."""

import math

import pytest

from rollsift.data import columns
from rollsift.errors import UserError
from tests.readers.reading import read, read_prompts
from tests.support import by_response, column, write_jsonl, write_parquet

USER, ANSWER = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}
GOLD = columns.GROUND_TRUTH
TOOLS = {
    "verl dump": (
        {"input": "q", "output": "a", "gts": "1", "score": 1.0, "step": 3, "uid": "x_0_0"},
        {"prompt": ["q"], "response": ["a"], GOLD: ["1"]},
    ),
    "verl generation": (
        {"prompt": [USER], "reward_model": {"ground_truth": "1"}, "responses": ["a", "b"]},
        {"prompt": [[USER]] * 2, "response": ["a", "b"], GOLD: ["1", "1"]},
    ),
    "TRL": (
        {"step": 3, "prompt": "q", "completion": "a", "accuracy": 1.0, "advantage": 0.5},
        {"prompt": ["q"], "response": ["a"], "accuracy": [1.0]},
    ),
    "OpenRLHF": ({"input": "q", "output": "a", "reward": 1}, {"prompt": ["q"], "response": ["a"]}),
    "NeMo-Skills": (
        {"problem": "q", "expected_answer": "1", "generation": "a", "predicted_answer": "2"},
        {"prompt": ["q"], "response": ["a"], GOLD: ["1"]},
    ),
    "open-r1": (
        {"problem": "q", "solution": "s", "answer": "1", "generations": ["a", "b"]}
        | {"finish_reasons": ["stop", "length"], "messages": [USER, ANSWER]},
        {"finish_reasons": ["stop", "length"], "messages": [[USER, ANSWER]] * 2, GOLD: ["1", "1"]},
    ),
    "distilabel": (
        {"instruction": "q", "generations": ["a", "b"], "ratings": [5, None]},
        {"prompt": ["q", "q"], "response": ["a", "b"], "ratings": [5, None]},
    ),
    "ms-swift": (
        {"messages": [USER, ANSWER], "videos": ["1.mp4"], "solution": "1"},
        {"prompt": [[USER]], "response": ["a"], "videos": [["1.mp4"]], GOLD: ["1"]},
    ),
    "ms-swift completions": (
        {"step": ["1", "1"], "prompt": ["q", "r"], "completion": ["a", "b"], "Accuracy": [1, 0]},
        {"prompt": ["q", "r"], "response": ["a", "b"], "Accuracy": [1, 0], "step": ["1", "1"]},
    ),
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
        {"prompt": [[USER]], "response": ["a"]},
    ),
    "NeMo Gym": (
        {"responses_create_params": {"input": [USER]}, "expected_answer": "1"}
        | {"response": {"output": [{"type": "message", **ANSWER}]}},
        {"prompt": [[USER]], "response": [[ANSWER]], GOLD: ["1"]},
    ),
    "verifiers": (
        {"example_id": 0, "task": "t", "prompt": [USER], "completion": [ANSWER], "answer": "1"},
        {"prompt": [[USER]], "response": [[ANSWER]], GOLD: ["1"]},
    ),
    "Anthropic batch": (
        {"custom_id": "x", "prompt": "q"}
        | {
            "result": {"type": "succeeded", "message": {"content": [{"type": "text", "text": "a"}]}}
        },
        {"prompt": ["q"], "response": ["a"]},
    ),
    "lm-evaluation-harness": (
        {"doc_id": 0, "target": "1", "arguments": {"gen_args_0": {"arg_0": "q"}}}
        | {"resps": [["a", "b"]], "filtered_resps": ["1"]},
        {"prompt": ["q", "q"], "response": ["a", "b"], GOLD: ["1", "1"]},
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("name", "write"), [("a.jsonl", write_jsonl), ("a.parquet", write_parquet)]
)
def test_a_tools_rollouts_need_no_flag(tmp_path, tool, name, write):
    row, wanted = TOOLS[tool]
    found = read(write(tmp_path / name, [row]))
    assert {name: found[name] for name in wanted} == wanted


def test_a_response_that_pandas_stored_as_nan_is_missing(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", [{"prompt": "p", "completion": math.nan}])
    assert read(path).reasons == [(1, "no_response")]


def result(name, *texts, body=True):
    choices = [
        {"index": index, "message": {"content": text}, "finish_reason": f"end of {text}"}
        for index, text in enumerate(texts)
    ]
    answer = {"choices": choices, "usage": {"total_tokens": 9}}
    answer = {"status_code": 200, "body": answer} if body else answer
    return {"custom_id": name, "response": answer, "error": None}


FAILED = [
    ({"response": None, "error": {"code": "batch_expired"}}, '{"code":"batch_expired"}'),
    ({"response": {"status_code": 400, "body": None}, "error": "too long"}, "status 400: too long"),
    (
        {"response": {"status_code": 429, "body": {"error": {"message": "slow"}}}, "error": None},
        'status 429: {"message":"slow"}',
    ),
    (result("f"), "status 200: no choice holds text"),
    (result("f", None), "status 200: no choice holds text"),
]


@pytest.mark.parametrize("failures_first", [False, True])
@pytest.mark.parametrize("body", [True, False])
def test_each_choice_is_a_rollout_and_a_failed_request_says_why(
    tmp_path, any_blocks, failures_first, body
):
    good = [result("x", "a", "", body=body), result("y", "c", body=body)]
    failed = [{"custom_id": "f"} | row for row, _ in FAILED]
    path = write_jsonl(tmp_path / "a.jsonl", failed + good if failures_first else good + failed)
    found = read(path, joined=True)
    assert (found["custom_id"], found["response"]) == (["x", "x", "y"], ["a", "", "c"])
    assert found["finish_reason"] == ["end of a", "end of ", "end of c"]
    assert column(found["choice"], "index") == [0, 1, 0]
    rest = found["input_response"][0]
    assert (rest["body"] if body else rest)["usage"] == {"total_tokens": 9}
    assert column(found.rejects, "reason") == ["no_response"] * len(FAILED)
    assert column(found.rejects, "detail") == [detail for _, detail in FAILED]


@pytest.mark.parametrize("answer", ["down", {"status_code": 502, "body": "Bad Gateway"}])
def test_a_result_of_another_shape_costs_one_row(tmp_path, answer):
    rows = [result("x", "a"), {"custom_id": "f", "response": answer}, result("y", "b")]
    found = read(write_jsonl(tmp_path / "a.jsonl", rows), joined=True)
    assert (found["response"], found.reasons) == (["a", "b"], [(2, "malformed_row")])


def test_a_batch_of_plain_completions_is_read_too(tmp_path):
    request = {"custom_id": "x", "body": {"prompt": "q"}}
    row = {"custom_id": "x", "response": {"body": {"choices": [{"text": "a"}]}}}
    assert read_prompts(write_jsonl(tmp_path / "a.jsonl", [request]))["prompt"] == ["q"]
    assert read(write_jsonl(tmp_path / "b.jsonl", [row]), joined=True)["response"] == ["a"]


def test_results_alone_ask_for_their_requests(tmp_path):
    with pytest.raises(UserError, match="request file as --prompts"):
        read(write_jsonl(tmp_path / "a.jsonl", [result("x", "a")]))


def test_results_and_their_error_file_join_their_requests(rollsift, tmp_path):
    chats = {name: [USER | {"content": name}] for name in "xyf"}
    requests = [{"custom_id": name, "body": {"messages": chat}} for name, chat in chats.items()]
    write_jsonl(tmp_path / "out-errors.jsonl", [{"custom_id": "f"} | FAILED[0][0]])
    write_jsonl(tmp_path / "out-results.jsonl", [result("y", "c"), result("x", "a", "b")])
    run = rollsift(
        *("run", "--prompts", write_jsonl(tmp_path / "requests.jsonl", requests)),
        *("--rollouts", tmp_path / "out-*", "--reward", "column:choice.index"),
    )
    assert by_response(run.data, "prompt") == {"a": chats["x"], "b": chats["x"], "c": chats["y"]}
    assert by_response(run.data, "reward") == {"a": 0, "b": 1, "c": 0}
    assert run.manifest["rollouts"] == {"read": 4, "kept": 3, "rejected": {"no_response": 1}}


@pytest.mark.slow
def test_turns_tool_calls_image_bytes_and_large_values_come_through(rollsift, tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look"}}]}
    asked = {"role": "user", "content": [{"type": "image"}], "tool_calls": None}
    rows = [
        {
            "prompt": [asked, call, asked],
            "images": [{"bytes": bytes(range(256)) * 2000 + bytes([number % 2]), "path": None}],
            "extra_info": {"logprobs": [[-0.5, float(number)]] * 20_000},
            "response": str(number) * 100_000,
            "score": number,
        }
        for number in range(4)
    ]
    run = rollsift("run", "--rollouts", write_parquet(tmp_path / "a.parquet", rows))
    data = sorted(run.data, key=lambda row: row["score"])
    assert [{name: row[name] for name in rows[0]} for row in data] == rows
    assert column(run.groups, "size") == [2, 2]


def test_generated_images_with_rewards_per_timestep_are_grouped_by_prompt(rollsift, tmp_path):
    rows = [{"prompt": "a cat", "images": f"{n}.png", "rewards": [n, -n]} for n in range(2)]
    run = rollsift(
        *("run", "--rollouts", write_jsonl(tmp_path / "a.jsonl", rows)),
        *("--response_field", "images", "--reward", "vector:rewards", "--estimator", "dr_grpo"),
    )
    assert by_response(run.data, "advantages") == {"0.png": [-0.5, 0.5], "1.png": [0.5, -0.5]}
