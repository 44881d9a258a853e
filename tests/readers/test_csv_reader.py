import csv
import io
import random

import pyarrow as pa
import pytest

from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.readers.csv.reader import CsvReader
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings
from tests.readers.reading import compressed, put, read, read_prompts, set_sizes
from tests.support import write_jsonl, write_parquet

PIECES = ["a", "é猫", " ", ",", "\t", '"', '""', "\n", "\r\n", "\n7,b,c\n", '",x,"', '\n1,"2",3\n']


def records(path, block=1 << 20):
    """Each record's fields, or None for a malformed one."""
    reader = CsvReader(list_files(path, Kind.PROMPT)[0], ReadSettings())
    found = []
    for start, end in reader.ranges():
        for part in reader.read(start, end, block):
            rows = iter(part.batch.to_pylist())
            found += [
                None if index in part.malformed else list(next(rows).values())
                for index in range(part.records)
            ]
    return found


def by_the_rules(text, width):
    """Python's strict reader, restarted at the second line of any record that it refuses."""
    lines, found = io.StringIO(text, newline="").readlines(), []
    while lines:
        reader = csv.reader(lines, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            found.append(None)
            lines = lines[1:]
            continue
        text = "".join(lines[: reader.line_num]) if len(row) != width else "".join(row)
        blank = not text.strip(",\r\n" * (len(row) != width))
        found += [] if blank else [row if len(row) == width else None]
        lines = lines[reader.line_num :]
    return found


@pytest.mark.parametrize("seed", range(60))
def test_any_ranges_give_the_rows_that_pythons_csv_wrote(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    width, tabs = rng.choice([1, 3, 3]), rng.random() < 0.3
    rows = [
        ["".join(rng.choices(PIECES, k=rng.randrange(4))) for _ in range(width)] for _ in range(25)
    ]
    text, ending = io.StringIO(), rng.choice(["\n", "\r\n"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=",\t"[tabs], lineterminator=ending, quoting=quoting)
    writer.writerows(["xyz"[:width], *rows])
    data = rng.choice(["", "\ufeff"]) + text.getvalue().removesuffix(rng.choice(["", ending]))
    data = data.encode()
    suffix, codec = rng.choice([("", None)] * 4 + [(".gz", "gzip"), (".zst", "zstd")])
    path = tmp_path / f"a.{'ct'[tabs]}sv{suffix}"
    put(path, compressed(data, codec) if codec else data)
    set_sizes(monkeypatch, RANGE=rng.randrange(5, 120))
    filled = [row for row in rows if width == 1 or "".join(row).strip(" \t")]
    assert records(path, rng.choice([3, 40, 1000])) == filled


@pytest.mark.parametrize("seed", range(120))
def test_misplaced_quotes_cost_the_same_rows_in_any_ranges(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = ["a", ",", ",", "\n", "\r\n", "\r", '"', '5" tall', "\n1,2\n", '\n1,"b\nc"\n', '""']
    body = "".join(rng.choices(pieces, [rng.random() for _ in pieces], k=60))
    path = put(tmp_path / "a.csv", "x,y\n" + body)
    assert records(path) == by_the_rules(body, 2)
    set_sizes(monkeypatch, RANGE=rng.randrange(3, 60))
    assert records(path, rng.choice([1, 10, 100])) == by_the_rules(body, 2)


def test_a_quoted_line_break_at_any_edge_is_one_row_once(tmp_path, monkeypatch):
    path = put(tmp_path / "a.csv", 'id,caption\n1,"a\n2,b\n"\n3,c\n')
    for size in range(1, 28):
        set_sizes(monkeypatch, RANGE=size)
        assert records(path) == [["1", "a\n2,b\n"], ["3", "c"]]


@pytest.mark.parametrize("size", [7, 50, 10_000])
def test_a_quote_that_stays_open_too_long_costs_one_row(tmp_path, monkeypatch, size):
    path = put(tmp_path / "a.csv", 'x,y\n1,"open\n' + "2,b\n" * 40 + '3,5"\n')
    set_sizes(monkeypatch, LONGEST_QUOTED_ROW=64, RANGE=size)
    assert records(path, size) == [None, *[["2", "b"]] * 40, ["3", '5"']]


def test_a_malformed_row_is_quoted_and_its_neighbours_are_read(tmp_path):
    data = b'id,caption\n1,a\n2,b,extra\n\n3,"open\n4,\xff\n5,5" tall\n'
    found = read_prompts(put(tmp_path / "a.csv", data))
    assert found["prompt"] == ["a", '5" tall']
    assert found.reasons == [(row, "malformed_row") for row in (2, 3, 4)]
    assert found.rejects[0]["detail"] == "3 fields where the header has 2: 2,b,extra"
    assert "--encoding" in found.rejects[2]["detail"]


def test_a_file_with_rows_but_no_good_one_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"a\.csv has no readable row"):
        read_prompts(put(tmp_path / "a.csv", "id,caption\n1\n2\n"))


@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff", "caption", "id,caption\r\n"])
def test_an_empty_or_header_only_file_has_no_rows(tmp_path, content):
    assert read_prompts(put(tmp_path / "a.csv", content)).rows == []
    put(tmp_path / "b.csv", "caption\ncat\n")
    assert read_prompts(tmp_path)["prompt"] == ["cat"]


def test_unnamed_and_repeated_columns_all_come_through(tmp_path):
    found = read_prompts(put(tmp_path / "a.csv", ",caption,x,x\n0,cat,a,b\n"))
    assert found.rows == [{"column_1": 0, "prompt": "cat", "x": "a", "x_4": "b"}]
    assert "a further column 'x' was named 'x_4'" in found.warnings


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1", "", "-20"], [1, None, -20]),
        (["1", "2.5", "1e-05"], [1, 2.5, 1e-05]),
        (["True", "false", ""], [True, False, None]),
        *((texts, texts) for texts in (["7", "007"], ["1", "+1"], ["1", "n/a"], ["1", "true"])),
        *((texts, texts) for texts in (["1", "9" * 20], ["1", "12e4"], ["", ""], ["1", "1\n"])),
    ],
)
def test_a_column_gets_a_type_only_if_nothing_is_lost(tmp_path, any_blocks, texts, values):
    path = put(tmp_path / "a.csv", "caption,x\n" + "".join(f'c,"{text}"\n' for text in texts))
    assert repr(read_prompts(path)["x"]) == repr(values)


def test_ids_ground_truths_prompts_and_responses_stay_text(tmp_path):
    found = read(put(tmp_path / "a.csv", "videoID,prompt,response,answer\n7,1,2,3.50\n"))
    assert found.rows == [{"videoID": "7", "prompt": "1", "response": "2", "answer": "3.50"}]


def test_a_column_that_is_numbers_in_other_formats_is_written_as_numbers(tmp_path):
    put(tmp_path / "a.csv", "caption,x\nc,1.5\n")
    write_jsonl(tmp_path / "b.jsonl", [{"caption": "c", "x": 2}])
    write_parquet(tmp_path / "c.parquet", [{"caption": "c", "x": 1e-7}])
    assert read_prompts(tmp_path)["x"] == [1.5, 2.0, 1e-7]


def test_a_column_that_is_bytes_in_another_file_is_written_as_bytes(tmp_path):
    put(tmp_path / "a.csv", "caption,x\nc,1\n")
    write_parquet(tmp_path / "b.parquet", [{"caption": "c", "x": b"\xff"}])
    found = read_prompts(tmp_path)
    assert found["x"] == [b"1", b"\xff"]
    assert found.written["x"].type == pa.large_binary()


@pytest.mark.parametrize("run", range(1, 6))
def test_a_run_of_quotes_is_read_alike_at_any_offset(tmp_path, run):
    quotes = '"' * run
    texts = [f"{quotes}{'a' * length}{quotes},{quotes}" for length in range(130)]
    rows = "".join('"' + text.replace('"', '""') + '",""\n' for text in texts)
    assert read_prompts(put(tmp_path / "b.csv", f"prompt,note\n{rows}"))["prompt"] == texts
    found = read_prompts(put(tmp_path / "a.csv", f'prompt,note\n{rows}x,""y\nz,a""b\n'))
    assert found["prompt"] == [*texts, "z"]
    assert found["note"] == [""] * 130 + ['a""b']
    assert found.reasons == [(131, "malformed_row")]
