import math
import random

import pytest

from rollsift.data import columns
from rollsift.data.reasons import Kind
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import read_range
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings
from tests.readers.reading import put, read, read_prompts, set_sizes
from tests.support import write_jsonl, write_parquet

USER, ANSWER = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}


@pytest.fixture(params=["jsonl", "parquet"])
def file(request, tmp_path):
    write = {"jsonl": write_jsonl, "parquet": write_parquet}[request.param]
    return lambda *rows, name="a": write(tmp_path / f"{name}.{request.param}", list(rows))


def test_only_the_prompts_of_txt_and_csv_prompt_files_are_stripped(tmp_path, file):
    table = put(tmp_path / "a.csv", 'prompt,response\n" p\n", r \n')
    assert read_prompts(table)["prompt"] == ["p"]
    assert read(table).rows == [{"prompt": " p\n", "response": " r "}]
    assert read_prompts(file({"prompt": " p\n"}))["prompt"] == [" p\n"]


def test_a_blank_prompt_and_a_missing_response_are_rejected_but_an_empty_response_is_not(file):
    pairs = [("p", ""), (" \n\u3000", "r"), ("", "r"), (None, "r"), ("p", None)]
    found = read(file(*({"prompt": prompt, "response": response} for prompt, response in pairs)))
    assert found.rows == [{"prompt": "p", "response": ""}]
    assert found.reasons == [*((row, "empty_prompt") for row in (2, 3, 4)), (5, "no_response")]


def test_bounds_are_inclusive_and_a_score_that_is_no_number_is_bad(tmp_path, any_blocks):
    scores = ["0.5", " .9 ", "0.49999999999999", "0.91", "", "n/a", "nan", "inf", "-inf"]
    text = "caption,clarity_score,aesthetic_score\n" + "".join(f"c,{s},nan\n" for s in scores)
    found = read_prompts(put(tmp_path / "a.csv", text), min_clarity=0.5, max={"clarity_score": 0.9})
    assert found["clarity_score"] == ["0.5", " .9 "]
    assert [reason for _, reason in found.reasons] == ["score_out_of_range"] * 2 + ["bad_score"] * 5


def test_bounds_apply_to_rollouts_when_there_are_no_prompt_files(file):
    rows = [{"prompt": "p", "response": "r", "m": {"x": x}} for x in (1.0, 2.0, None)]
    found = read(file(*rows), max={"m.x": 1})
    assert (found.rows, found.reasons) == (rows[:1], [(2, "score_out_of_range"), (3, "bad_score")])


def test_an_id_of_nan_is_no_id(file):
    found = read_prompts(file(*({"prompt": "p", "prompt_id": x} for x in (7.0, math.nan))))
    assert found[columns.PROMPT_ID] == ["7", None]


def test_long_ids_stay_apart_beside_a_file_whose_ids_are_floats(file):
    whole = file(*({"prompt": "p", "prompt_id": 10**18 + n} for n in (1, 2)))
    found = read_prompts([whole, file({"prompt": "p", "prompt_id": 3.0}, name="b")])
    assert found[columns.PROMPT_ID] == ["1000000000000000001", "1000000000000000002", "3"]


@pytest.mark.parametrize(
    ("name", "response"),
    [("responses", [1, 2]), ("responses", [USER, ANSWER]), ("response", [ANSWER, ANSWER])],
)
def test_a_list_of_integers_or_messages_is_one_response(file, name, response):
    found = read(file({"prompt": "p", name: response, "x": [1, 2]}))
    assert (found["response"], found["x"]) == ([response], [[1, 2]])


@pytest.mark.parametrize("responses", [["a", "b"], [[1], [2, 3]], [[ANSWER], [USER, ANSWER]]])
def test_a_list_of_strings_or_lists_is_split_with_the_lists_that_are_as_long(file, responses):
    whole = {"prompt": [5, 6], "answer": ["x", "y"], "tools": ["t", "u"], "images": ["i", "j"]}
    whole |= {"tags": ["only"]}
    found = read(file(whole | {"responses": responses, "score": [1, 0]}))
    assert found["rollout_id"] == ["0-1-0", "0-1-1"]
    assert found["response"] == responses
    assert found["score"] == [1, 0]
    assert {name: found[name] for name in whole} == {n: [value] * 2 for n, value in whole.items()}


def test_the_assistants_turns_under_a_plural_name_are_a_response_each(file):
    found = read(file({"prompt": "p", "completions": [ANSWER, ANSWER], "score": [1, 0]}))
    assert (found["response"], found["score"]) == ([[ANSWER]] * 2, [1, 0])


@pytest.mark.parametrize("seed", range(12))
def test_a_list_is_split_or_kept_whole_whatever_length_it_happens_to_have(tmp_path, seed):
    rng = random.Random(seed)
    size, own = rng.randrange(1, 5), rng.choice(["choices", "nums", "test_cases", "options"])
    other = rng.choice([size, size, size + 1])
    lists = {own: list(range(other)), "answer": ["x"] * other, "stuff": ["s"] * size}
    row = {"prompt": "p", "responses": ["r"] * size, "scores": list(range(size))} | lists
    found = read(write_jsonl(tmp_path / "a.jsonl", [row] * 3))
    assert found["scores"] == list(range(size)) * 3
    assert (found[own], found["answer"]) == ([row[own]] * 3 * size, [row["answer"]] * 3 * size)
    assert "'stuff' is as long as that of the responses" in found.warnings
    assert "'scores'" not in found.warnings


def test_a_bound_on_a_column_of_text_is_refused_from_the_head(rollsift, tmp_path):
    path = put(tmp_path / "a.csv", "caption,timestamp\na,\"['0:00:01', '0:00:04']\"\n")
    run = rollsift("prompts", "--prompts", path, "--min", "timestamp=5", status=2)
    assert "a.csv, 'timestamp' holds values such as" in run.err


def test_a_row_with_no_responses_is_counted_once(file):
    lists = [(["a", None], [1, 2]), ([], []), (None, None), (["b"], None)]
    found = read(file(*({"prompt": "p", "responses": r, "score": s} for r, s in lists)))
    assert (found["response"], found["score"]) == (["a", "b"], [1, None])
    assert found.reasons == [(row, "no_response") for row in (1, 2, 3)]


def test_a_split_list_named_response_steps_aside(file):
    row = {"q": "p", "texts": ["a", "b"], "response": [3, 4]}
    assert read(file(row), prompt_field="q", response_field="texts").rows == [
        {"prompt": "p", "response": "a", "input_response": 3},
        {"prompt": "p", "response": "b", "input_response": 4},
    ]


def test_a_column_that_is_a_list_in_one_file_only_is_repeated_in_the_other(file):
    first = file({"prompt": "p", "responses": ["a", "b"], "model": ["m", "n"]})
    second = file({"prompt": "p", "responses": ["c", "d"], "model": "o"}, name="b")
    assert read([first, second])["model"] == ["m", "n", "o", "o"]


def test_a_late_list_of_another_length_is_malformed_and_warned_of(rollsift, tmp_path, monkeypatch):
    set_sizes(monkeypatch, SAMPLE=1)
    rows = [{"prompt": "p", "responses": ["a", "b"], "score": s} for s in ([1, 0], [1])]
    run = rollsift("run", "--rollouts", write_jsonl(tmp_path / "a.jsonl", rows), "--k", "all")
    assert run.manifest["rollouts"] == {"read": 4, "kept": 2, "rejected": {"malformed_row": 2}}
    assert run.manifest["split_columns"] == ["score"]
    assert "row 2 of" in run.err
    assert "'score' does not hold one item for each response" in run.err


def test_the_last_turn_of_messages_is_the_response(file):
    chats = [[USER, ANSWER, USER, ANSWER], [USER], [ANSWER], [], None]
    found = read(file(*({"messages": chat} for chat in chats)))
    assert found.rows == [{"prompt": [USER, ANSWER, USER], "response": "a"}]
    assert found.reasons == [(2, "no_response"), *((row, "empty_prompt") for row in (3, 4, 5))]


def test_a_last_turn_of_text_parts_is_text(tmp_path, any_blocks):
    texts = [{"type": "text", "text": text} for text in "bc"]
    contents = ["a", texts, [{"type": "image", "image": "x.png"}]]
    rows = [{"messages": [USER, ANSWER | {"content": content}]} for content in contents]
    found = read(write_jsonl(tmp_path / "a.jsonl", [*rows, {"messages": None}]))
    assert found["response"] == ["a", "bc"]
    assert found.reasons == [(3, "malformed_row"), (4, "empty_prompt")]


def test_one_row_of_many_responses_is_cut_into_batches(file, monkeypatch):
    set_sizes(monkeypatch, BLOCK=10_000)
    row = {"prompt": "p" * 1000, "responses": list(map(str, range(100))), "n": list(range(100))}
    path = file(row)
    (part,) = SourcePlan(list_files(path, Kind.ROLLOUT), Kind.ROLLOUT, ReadSettings(), False).ranges
    assert max(len(outcome.kept or ()) for outcome in read_range(part)) <= 10
    assert (read(path)["response"], read(path)["n"]) == (row["responses"], row["n"])


def test_files_that_spell_a_column_differently_fill_one_column(tmp_path):
    put(tmp_path / "a.csv", "caption,motion_score\na,1\n")
    put(tmp_path / "b.csv", "Motion Score ,CAPTION\n2,b\n")
    assert read_prompts(tmp_path, min={"motion_score": 1}).rows == [
        {"prompt": "a", "motion_score": 1},
        {"prompt": "b", "motion_score": 2},
    ]


def test_messages_beside_a_prompt_give_their_last_turn_and_stay(file):
    row = {"prompt": "p", "messages": [USER, ANSWER]}
    assert read(file(row)).rows == [row | {"response": "a", "prompt_messages": [USER]}]


def test_left_padding_is_written_but_is_not_part_of_the_prompt(file):
    prompts = [[0, 0, 5, 0, 6], [5, 0, 6], [0, 0]]
    found = read(file(*({"prompt_ids": p, "response": "r"} for p in prompts)), pad_token_id=0)
    assert (found["prompt"], found[columns.BARE_PROMPT]) == (prompts, [[5, 0, 6], [5, 0, 6], []])


@pytest.mark.parametrize(
    ("more", "pad", "length"),
    [
        ({}, None, 5),
        ({}, 0, 3),
        ({"attention_mask": [0, 1, 1, 1, 1, 1, 0]}, 0, 4),
        ({"attention_mask": [1, 1, 0, 0, 0]}, None, 2),
        ({"attention_mask": [1, 1, 0, 0, 0], "response_length": 1}, 0, 1),
        ({"response": "text"}, 0, 3),
        ({"attention_mask": [[1, 1], [1, 0]]}, 0, 3),
    ],
)
def test_response_length_is_stored_or_masked_or_unpadded(file, more, pad, length):
    row = {"prompt_ids": [0, 1], "response_ids": [7, 0, 8, 0, 0]} | more
    assert read(file(row), pad_token_id=pad)["response_length"] == [length]


def test_response_length_is_counted_for_the_rows_that_lack_it(tmp_path, any_blocks):
    row = {"prompt": "p", "response": [7, 8]}
    path = write_jsonl(tmp_path / "a.jsonl", [row, row | {"response_length": 1}, row])
    assert read(path)["response_length"] == [2, 1, 2]


def test_input_columns_with_our_names_get_a_prefix_until_it_is_free(rollsift, tmp_path):
    theirs = {"rollout_id": "x", "group_id": 5, "advantage": "y", "input_advantage": "z"}
    rows = [{"prompt": "p", "response": "r", "reward": reward} | theirs for reward in (1, 0)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    row = rollsift("run", "--rollouts", path, "--estimator", "dr_grpo", "--k", "all").data[0]
    assert (row["rollout_id"], row["reward"], row["advantage"]) == ("0-1-0", 1.0, 0.5)
    assert {name: value for name, value in row.items() if name.startswith("input_")} == {
        "input_reward": 1,
        "input_rollout_id": "x",
        "input_group_id": 5,
        "input_input_advantage": "y",
        "input_advantage": "z",
    }
