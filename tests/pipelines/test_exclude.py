"""--exclude looks for every item of what it is given, or refuses the run."""

import json

import pytest

from tests.support import column, write_jsonl

ASKED = [
    f"How many {what} are there in {where}?"
    for what in ("lakes", "towns", "bridges", "islands", "castles", "caves")
    for where in ("Peru", "Finland")
]


@pytest.fixture
def excluding(rollsift, tmp_path):
    def on(*sources, rows=tuple({"prompt": text} for text in ASKED), **expected):
        flags = [part for source in sources for part in ("--exclude", source)]
        file = write_jsonl(tmp_path / "p.jsonl", rows)
        return rollsift("prompts", "--prompts", file, *flags, **expected)

    return on


def test_every_column_file_and_subfolder_is_looked_for(excluding, tmp_path):
    (deep := tmp_path / "b" / "more" / "deep").mkdir(parents=True)
    folder = tmp_path / "b"
    write_jsonl(folder / "mixed.jsonl", [{"question": ASKED[0]}, {"problem": ASKED[1]}])
    write_jsonl(folder / "told.jsonl", [{"prompt": "Be brief.", "question": q} for q in ASKED[2:4]])
    (folder / "list.json").write_text(json.dumps([{"problem": text} for text in ASKED[4:6]]))
    (deep / "lines.txt").write_text("\n".join(ASKED[6:8]))
    (folder / "README.md").write_text(ASKED[8])
    (folder / "dataset_info.json").write_text('{"citation": ""}')
    rows = [{"prompt": f"Be brief. {text}"} for text in ASKED]
    assert column(excluding(folder, rows=rows).data, "prompt") == column(rows[8:], "prompt")


def test_what_cannot_be_looked_for_is_refused(excluding, tmp_path):
    file = write_jsonl(tmp_path / "b.jsonl", [{"question": ASKED[0]}, {"riddle": ASKED[1]}])
    assert f"row 2 of {file} has no prompt" in excluding(file, status=2).err
    (folder := tmp_path / "b").mkdir()
    write_jsonl(folder / "a.jsonl", [{"question": ASKED[0]}])
    (folder / "more.xlsx").write_bytes(b"PK")
    assert "more.xlsx has no extension" in excluding(folder, status=2).err


def test_a_run_gives_its_templated_prompts_and_those_that_it_filtered_out(excluding, run):
    template = (
        "<|im_start|>system\nToday is day {}.<|im_end|>\n"
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    )
    rows = [
        {"prompt": template.format(n, text), "response": "r", "score": score * n}
        for n, text in enumerate(ASKED[:3])
        for score in (0, 1)
    ]
    made = run(rows)
    assert len(made.data) == 4
    assert column(excluding(made.folder).data, "prompt") == ASKED[3:]


def test_a_multiple_choice_item_is_found_wherever_its_options_are(excluding, tmp_path):
    stem, options = "Which of the following is a mammal?", ["shark", "whale", "trout", "squid"]
    items = [{"question": q, "choices": options, "answer": 1} for q in (stem, ASKED[0])]
    lettered = "".join(f"\n({a}) {b}" for a, b in zip("ABCD", options, strict=True))
    rows = [
        {"question": stem, "choices": ["bat", "crow", "moth", "wasp"], "id": 0},
        {"question": stem, "choices": options[::-1], "id": 1},
        {"question": stem + lettered, "id": 2},
        {"question": ASKED[0], "id": 3},
    ]
    assert column(excluding(write_jsonl(tmp_path / "b.jsonl", items), rows=rows).data, "id") == [0]
