import csv
import io
import random

import pytest

from rollsift.curation.bounds import OUTSIDE, QUALITY
from rollsift.data.reasons import Kind
from rollsift.readers.csv.reader import CsvReader
from rollsift.readers.plan import SourcePlan
from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings
from tests.readers.reading import put, read_prompts, set_sizes

HEADER = "id,caption,clarity_score,aesthetic_score\n"
LONG = "a long caption " * 8


def table(*rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def blocks(path, size, **settings):
    plan = SourcePlan(list_files(path, Kind.PROMPT), Kind.PROMPT, ReadSettings(**settings), False)
    for part in plan.ranges:
        part.reader.screen(part.layout.bounds, part.layout.surveyed, part.layout.paths["prompt"])
    return [block for part in plan.ranges for block in part.reader.read(part.start, part.end, size)]


def test_only_the_scores_of_a_row_out_of_bounds_are_copied(tmp_path):
    rows = table(("a", LONG, 0.1, 5), ("b", f'"{LONG}"', 0.5, 6), ("c", LONG, 0.4, 7))
    (block,) = blocks(put(tmp_path / "a.csv", HEADER + rows), 1000, min_clarity=0.5)
    assert block.batch.to_pylist() == [
        {"id": "b", "caption": f'"{LONG}"', "clarity_score": "0.5", "aesthetic_score": "6"}
    ]
    assert block.outside.indexes.tolist() == [0, 2]
    assert block.outside.scores.to_pydict() == {
        "clarity_score": [0.1, 0.4],
        "aesthetic_score": [5.0, 7.0],
    }


def test_a_row_out_of_bounds_with_another_fault_is_rejected_for_that(tmp_path):
    rows = table(("a", " " * 200, 0.1, 5), ("b", "\u3000" * 99, 0.1, 5), ("c", LONG, 0.1, "high"))
    rows += HEADER + ",,,\n" + table(("d", LONG, 0.1, 5), ("e", LONG, 0.9, 5))
    found = read_prompts(put(tmp_path / "a.csv", HEADER + rows), min_clarity=0.5, min_aesthetic=1)
    assert found["id"] == ["e"]
    assert found.reasons == [
        (1, "empty_prompt"),
        (2, "empty_prompt"),
        (3, "bad_score"),
        (4, "score_out_of_range"),
    ]


@pytest.mark.parametrize("caption", ["a cat", '"Hi", she said', " a cat", "“Hi”", "ねこ"])
def test_a_caption_out_of_bounds_is_not_copied_however_it_begins(tmp_path, caption):
    rows = table(("a", LONG, 0.9, 5), ("b", caption, 0.1, 5))
    (block,) = blocks(put(tmp_path / "a.csv", HEADER + rows), 1000, min_clarity=0.5)
    assert block.outside.indexes.tolist() == [1]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_an_empty_caption_out_of_bounds_is_an_empty_prompt(tmp_path, delimiter):
    text = HEADER + 'a,cat,0.9,5\nb,,0.1,5\nc,"",0.1,5\nd,"""",0.1,5\n'
    path = put(tmp_path / "a.csv", text.replace(",", delimiter))
    assert read_prompts(path, min_clarity=0.5).reasons == [
        (2, "empty_prompt"),
        (3, "empty_prompt"),
        (4, "score_out_of_range"),
    ]


def test_a_repeated_header_is_no_row_even_if_a_bounded_column_is_named_by_a_number(tmp_path):
    path = put(tmp_path / "a.csv", "caption,2024\ncat,3000\ncaption,2024\ndog,1\n")
    found = read_prompts(path, min={"2024": 2500})
    assert found.reasons == [(2, "score_out_of_range")]


def test_a_file_that_is_all_out_of_bounds_still_shows_its_columns(tmp_path):
    path = put(tmp_path / "a.csv", HEADER + table(*[("a", LONG, 0.1, 5)] * 3) + ",,,\n")
    found = read_prompts(path, min_clarity=0.5)
    assert found.written.schema.names == ["id", "prompt", "clarity_score", "aesthetic_score"]
    assert (Kind.PROMPT, "prompt", "caption") in found.statistics[FIELDS_TAKEN]
    assert found.reasons == [(row, "score_out_of_range") for row in (1, 2, 3)]


@pytest.mark.parametrize(("least", "records"), [(0.9, 40), (0.5, 20), (0.0, 10)])
def test_thinned_blocks_are_joined_up_to_a_size(tmp_path, least, records):
    rows = table(*(("a", LONG, row / 10, 5) for row in range(10)))
    path = put(tmp_path / "a.csv", HEADER + rows * 8)
    found = blocks(path, len(rows), min_clarity=least)
    assert [block.records for block in found] == [records] * (80 // records)


@pytest.mark.parametrize("seed", range(8))
def test_the_screen_changes_no_row_reject_or_figure(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    words = ["word ", '"', '""', ",", "\n", "\r\n", " ", "é", "\u2003"]

    def line():
        if rng.random() < 0.04:
            return rng.choice([HEADER, ",,,\n", "\n", "a,b\n", 'a,5" tall,0.1,1\n'])
        caption = "".join(rng.choices(words, k=rng.choice([0, 3, 90, 90, 90])))
        scores = rng.choices([rng.random(), rng.random(), "", "x", " 0.2"], [20, 20, 1, 1, 1], k=2)
        return table((rng.choice(["", "7"]), caption, *scores))

    path = put(tmp_path / "a.csv", HEADER + "".join(line() for _ in range(80)))
    set_sizes(monkeypatch, BLOCK=rng.choice([300, 1500]), RANGE=rng.choice([5000, 1 << 20]))
    bounds = {"min_clarity": 0.5, **({"min_aesthetic": 0.3} if seed % 2 else {})}

    def told():
        found = read_prompts(path, **bounds)
        figures = {name: each.as_json() for name, each in found.statistics[QUALITY].items()}
        return found.rows, found.rejects, found.warnings, found.statistics[OUTSIDE], figures

    assert any(block.outside for block in blocks(path, 1500, **bounds))
    screened = told()
    monkeypatch.setattr(CsvReader, "screen", lambda *_: None)
    assert screened == told()
