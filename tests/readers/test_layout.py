import pytest

from rollsift.data import columns
from rollsift.errors import UserError
from rollsift.readers.shaping import FIELDS_TAKEN
from tests.readers.reading import put, read, read_prompts
from tests.support import write_jsonl

PROMPTS = "prompt prompts caption question problem input prompt_ids messages text"
RESPONSES = "response completion output generation response_ids responses completions generations"
MAIN = {"prompt": "p", "response": "r"}


@pytest.fixture
def file(tmp_path):
    return lambda row: write_jsonl(tmp_path / "a.jsonl", [row])


@pytest.mark.parametrize(
    ("column", "names"),
    [
        ("prompt", PROMPTS),
        ("prompt", "instruction prompt_ids"),
        ("response", RESPONSES),
        (columns.PROMPT_ID, "prompt_id videoID custom_id"),
        (columns.GROUND_TRUTH, "ground_truth gts expected_answer answer solution"),
        (columns.DATA_SOURCE, "data_source"),
        (columns.EXTRA_INFO, "extra_info"),
    ],
)
def test_a_field_is_found_under_the_first_of_its_usual_names(file, column, names):
    names = names.split()
    others = {name: value for name, value in MAIN.items() if name != column}
    for index, first in enumerate(names):
        assert read(file(others | {name: name for name in names[index:][::-1]}))[column] == [first]


def test_case_spaces_and_hyphens_in_a_name_do_not_matter(tmp_path):
    path = put(tmp_path / "a.csv", "My-Text,Aesthetic Score\ncat,5\ndog,4\n")
    found = read_prompts(path, prompt_field="my_text", min_aesthetic=5)
    assert found.rows == [{"prompt": "cat", "Aesthetic Score": 5}]


def test_a_dotted_name_reaches_into_an_object_which_stays(file):
    row = {"body": {"Ask": {"text": "p"}}, "response": "r", "answer": "no"}
    row["reward_model"] = {"ground_truth": "yes"}
    found = read(file(row), prompt_field="body.ask.text")
    assert (found.rows, found[columns.GROUND_TRUTH]) == ([row | {"prompt": "p"}], ["yes"])


def test_a_flag_wins_and_a_column_serves_one_field(file):
    found = read(file({"question": "q", "answer": "a", "solution": "s"}), response_field="answer")
    assert (found["response"], found[columns.GROUND_TRUTH]) == (["a"], ["s"])
    taken = {field: column for _, field, column in found.statistics[FIELDS_TAKEN]}
    assert taken == {"prompt": "question", "response": "answer", "ground_truth": "solution"}


def test_a_column_in_the_way_gets_a_prefix_and_still_serves(file):
    row = {"prompt": "id", "input_prompt": "x", "q": "p", "response": 3, "out": "r"}
    names = {"prompt_field": "q", "response_field": "out", "prompt_id_field": "prompt"}
    found = read(file(row), **names, min={"response": 3})
    aside = {"input_input_prompt": "id", "input_prompt": "x", "input_response": 3}
    assert (found.rows, found[columns.PROMPT_ID]) == ([MAIN | aside], ["id"])


def test_the_prompt_and_the_response_can_swap_columns(file):
    found = read(file(MAIN), prompt_field="response", response_field="prompt")
    assert found.rows == [{"prompt": "r", "response": "p"}]


def test_with_both_instruction_and_input_the_flag_is_needed(file):
    path = file({"instruction": "i", "input": "x", "output": "o"})
    with pytest.raises(UserError, match="--prompt_field"):
        read(path)
    assert read(path, prompt_field="instruction")["prompt"] == ["i"]


@pytest.mark.parametrize(
    ("row", "settings", "flag"),
    [
        ({"x": "1", "response": "r"}, {}, "--prompt_field"),
        ({"x": "1", "prompt": "p"}, {}, "--response_field"),
        (MAIN, {"prompt_field": "promt"}, "--prompt_field"),
        (MAIN, {"ground_truth_field": "gold"}, "--ground_truth_field"),
        (MAIN, {"min_clarity": 0.5}, "--clarity_field"),
        (MAIN, {"max": {"motion": 1}}, "--max"),
    ],
)
def test_a_missing_field_names_the_file_its_columns_and_the_flag(file, row, settings, flag):
    with pytest.raises(UserError, match=rf"a\.jsonl.*{flag}.*{', '.join(row)}$"):
        read(file(row), **settings)


def test_an_object_is_no_prompt(file):
    with pytest.raises(UserError, match="a dotted name reaches into an object"):
        read(file({"prompt": {"text": "p"}, "response": "r"}))


def test_files_with_text_and_with_token_ids_are_refused_together(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [MAIN])
    write_jsonl(tmp_path / "b.jsonl", [MAIN | {"response": [1, 2]}])
    with pytest.raises(UserError, match=r"text in .*a\.jsonl and token ids in .*b\.jsonl"):
        read(tmp_path)


def test_joined_rollouts_need_no_prompt_and_have_no_bounds(file):
    row = {"videoID": "v", "response": "r", "clarity_score": 0}
    assert read(file(row), joined=True, min_clarity=1, min={"motion": 1}).rows == [row]
