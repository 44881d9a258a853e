"""Which option a gold means, where it could be a text, a letter or an index."""

import json

import pyarrow.parquet as pq
import pytest

import rollsift
from rollsift.errors import UserError
from tests.rewards.calls import rewards_of
from tests.support import write_jsonl

SIDES, CITIES = ["3", "4", "5", "6"], ["Rome", "Oslo", "Paris", "Bern"]
ELEMENTS = ["C", "B", "A", "N"]
# By data source: each gold, its options, and the letter that it means.
COLUMNS = {
    "digits": [("3", SIDES, "A"), ("2", ["1", "2", "3", "4"], "B")],
    "indices": [(3, SIDES, "D"), (2, CITIES, "C")],
    "indices as text": [("3", SIDES, "D"), ("0", CITIES, "A")],
    "numbers": [(3, [3, 4, 5, 6], "A"), (90, ["45", "90.0"], "B"), (2.5, ["2.5", "25"], "A")],
    "letters": [("A", ELEMENTS, "A"), ("B", CITIES, "B")],
    "texts": [
        ("E. coli", ["Yeast", "E. coli", "Mould", "Algae", "Moss"], "B"),
        ("B, C and D", ["B, C and D", "A only", "None", "All"], "A"),
        ("Co", ["CO", "Co"], "B"),
        ("A", ELEMENTS, "C"),
    ],
    "labels": [
        ("1", {"text": CITIES, "label": list("1234")}, "A"),
        ("4", {"text": SIDES, "label": list("1234")}, "D"),
        ("B", {"text": CITIES, "label": list("ABCD")}, "B"),
        ("2", {"1": "x", "2": "y", "3": "z"}, "B"),
    ],
}


def rows_of(source, questions):
    return [
        {"prompt": f"{source} {n}?", "data_source": source, "answerKey": gold, "choices": options}
        | {"response": f"Answer: {letter}", "right": letter == right, "letter": right}
        for n, (gold, options, right) in enumerate(questions)
        for letter in "ABCD"
    ]


ROWS = [row for source, questions in COLUMNS.items() for row in rows_of(source, questions)]


@pytest.mark.slow
def test_the_reward_and_the_export_read_a_gold_as_its_column_writes_them(run):
    done = run(ROWS, "--reward=choice", "--k=all", "--export=verl")
    assert [row["reward"] for row in done.data] == [row["right"] for row in done.data]
    assert len(done.data) == len(ROWS)
    exported = [
        (row["prompt"][-1]["content"].partition("\n")[0], row["reward_model"]["ground_truth"])
        for file in (done.folder / "export/verl").rglob("*.parquet")
        for row in pq.read_table(file).to_pylist()
    ]
    assert set(exported) == {(row["prompt"], row["letter"]) for row in ROWS}


def test_without_files_the_batch_is_the_column():
    assert rewards_of(ROWS, reward="choice") == [row["right"] for row in ROWS]


@pytest.mark.slow
def test_a_column_of_prompts_decides_for_groups_that_are_scored_apart(run, tmp_path):
    rows = rows_of("mmlu", COLUMNS["indices as text"])
    asked = [{key: row[key] for key in ("prompt", "answerKey", "choices")} for row in rows[::4]]
    said = [{key: row[key] for key in ("prompt", "response", "right")} for row in rows[:4]]
    prompts = write_jsonl(tmp_path / "p.jsonl", asked)
    done = run(said, "--reward=choice", "--k=all", f"--prompts={prompts}")
    assert [row["response"] for row in done.data if row["reward"]] == ["Answer: D"]


@pytest.mark.parametrize(
    ("questions", "reward", "cause"),
    [
        ([(3, SIDES, "")], "choice", "column answerKey of mmlu could be the options' texts"),
        ([("A", ELEMENTS, "")], "auto", "could be the options' texts"),
        (
            [(gold, list(own), "") for gold in (1, 4) for own in ("wxyz", "xyzw", "yzwx")],
            "choice",
            "count the options from 1",
        ),
    ],
)
def test_a_column_that_could_be_read_otherwise_is_refused(questions, reward, cause, tmp_path):
    rows = write_jsonl(tmp_path / "r.jsonl", rows_of("mmlu", questions))
    with pytest.raises(UserError, match=cause):
        rollsift.run(rollouts=rows, reward=reward, output=tmp_path / "out")


def test_in_a_column_of_both_forms_a_gold_that_fits_both_is_a_failure():
    golds = [("3", SIDES), ("0", CITIES), ("Rome", CITIES)]
    rows = [{"answer": gold, "choices": json.dumps(own), "response": "A"} for gold, own in golds]
    assert rewards_of(rows, reward="choice") == ["reward_error", 1, 1]


def test_a_response_may_give_an_option_whose_text_looks_like_letters():
    said = [
        {"answer": gold, "choices": options, "response": form.format(gold)}
        for gold, options, _ in COLUMNS["texts"][:3]
        for form in ("{}", "Answer: {}", "So \\boxed{{{}}}.")
    ]
    assert rewards_of(said, reward="choice") == [1] * len(said)


def test_the_export_guesses_no_letter_for_a_column_that_could_be_either(run):
    rows = [row | {"score": n} for n, row in enumerate(rows_of("mmlu", [(3, SIDES, "")]))]
    (file,) = (run(rows, "--export=verl").folder / "export/verl").rglob("*.parquet")
    assert pq.read_table(file).to_pylist()[0]["reward_model"]["ground_truth"] == "3"
