"""Duplicates, the join and the groups agree on when two prompts are the same."""

import pytest

from tests.support import by_response, column, scored, write_jsonl, write_parquet


def test_dedupe_keeps_a_question_with_other_options(rollsift, tmp_path):
    rows = [
        {"question": f"Which is true?{end}", "choices": choices, "n": n}
        for n, (end, choices) in enumerate([("", ["a", "b"]), ("", ["c", "d"]), ("\n", ["a", "b"])])
    ]
    done = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows), "--dedupe")
    assert column(done.data, "n") == [0, 1]


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_white_space_parts_no_group_and_each_row_keeps_its_text(rollsift, tmp_path, write):
    rows = [row | {"response": row["response"] * 200} for row in scored(**{"q": [1], "q\n": [0]})]
    file = write(tmp_path / f"r.{write.__name__.partition('_')[2]}", rows)
    done = rollsift("run", "--rollouts", file)
    assert (len(done.groups), column(done.data, "prompt")) == (1, ["q", "q\n"])
    assert not done.manifest["warnings"]


def test_each_gold_has_a_group_and_a_missing_gold_parts_none(run):
    golds = ["3", "3 ", "7", "7", "5", None]
    rows = zip(scored(a=[1, 1, 0, 0], b=[1, 0]), golds, strict=True)
    done = run([row | {"gts": gold} for row, gold in rows])
    groups = sorted((g["prompt"], g["ground_truth"], g["size"], g["kept"]) for g in done.groups)
    assert groups == [("a", "3", 2, False), ("a", "7", 2, False), ("b", "5", 2, True)]


FIND_X = [
    {"prompt": "<image>Find x.", "images": [image], "answer": gold}
    for image, gold in (("a.png", "3"), ("b.png", "7"))
]


def answers(*rows):
    return [{"prompt": "<image>Find x. ", "response": f"{n}", **row} for n, row in enumerate(rows)]


def test_a_rollout_joins_the_prompt_that_has_its_media_or_its_gold(run, tmp_path):
    rows = answers(
        {"images": ["b.png"]}, {"images": ["a.png"]}, {"gts": "7"}, {"images": ["c.png"]}, {}
    )
    prompts = write_jsonl(tmp_path / "p.jsonl", FIND_X)
    done = run([row | {"score": 1} for row in rows], "--prompts", prompts, "--keep_uniform")
    assert by_response(done.data, "answer") == {"0": "7", "1": "3", "2": "7"}
    assert column(done.rejects, "reason") == ["no_prompt", "ambiguous_prompt"]
    assert "several prompts fit them: 1" in done.err


def test_rollouts_that_name_media_join_a_prompt_that_names_none(run, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "<image>Find x.", "answer": "3"}])
    done = run(answers({"images": ["a.png"], "score": 1}), "--prompts", prompts)
    assert column(done.data, "answer") == ["3"]


def test_an_id_that_two_sets_use_joins_by_the_words_too(run, tmp_path):
    prompts = [{"prompt_id": 0, "prompt": text, "answer": text.upper()} for text in "ab"]
    rows = [row | {"prompt_id": 0} for row in scored(b=[1, 0], a=[0, 1])]
    done = run(rows, "--prompts", write_jsonl(tmp_path / "p.jsonl", prompts))
    assert by_response(done.data, "answer") == {"a0": "A", "a1": "A", "b0": "B", "b1": "B"}
    assert len(done.groups) == 2
