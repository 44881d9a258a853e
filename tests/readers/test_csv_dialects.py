import csv
import io
import random

import pytest

from rollsift.data import columns
from rollsift.errors import UserError
from tests.readers.reading import put, read, read_prompts, set_sizes

PIECES = ["a", "é ", "\u2019s", " ", ",", ";", "\t", "|", '"', "\n", "\r\n", "\n7;b;0,5\n", ', "']
ROWS = [{"prompt": "cat", "x": 0.5}, {"prompt": "dog", "x": 2.0}]


def saved_somehow(rng, rows):
    """The rows as a file with a random choice of people's habits, and its name."""
    delimiter, ending = rng.choice(",;\t|"), rng.choice(["\n", "\r\n", "\r"])
    gap = delimiter + " " * (delimiter in ",;" and rng.random() < 0.3)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    point = "." if delimiter == "," else rng.choice(".,")
    codec = rng.choice(["utf-8", "utf-8", "cp1252", "utf-16-le"])
    mark = "\ufeff" * (codec != "cp1252" and rng.random() < 0.5)

    def cell(value):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerow([value])
        return text.getvalue().removesuffix("\r\n")

    header = gap.join(map(cell, ["videoID", rng.choice(["prompt", "Prompt "]), "response", "x"]))
    lines = [
        *rng.choice([[], ["Prompts" + delimiter * 3, ""], ["# by me, today", "Run 7"]]),
        header,
    ]
    for row in rows:
        *texts, number = row.values()
        lines.append(gap.join(map(cell, [*texts, str(number).replace(".", point)])))
        lines += rng.choice([[]] * 8 + [[""], ["  "], [delimiter * 3], [mark + header]])
    text = mark + ending.join(lines) + rng.choice(["", ending])
    return rng.choice(["a.csv", "a.tsv"]), text.encode(codec)


@pytest.mark.parametrize("seed", range(60))
def test_any_habits_in_any_ranges_give_the_rows_of_a_clean_file(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = [
        {
            "videoID": f"0,{number}",
            "prompt": "café " + "".join(rng.choices(PIECES, k=3)),
            "response": "".join(rng.choices(PIECES, k=rng.randrange(3))),
            "x": number / 8,
        }
        for number in range(12)
    ]
    name, data = saved_somehow(rng, rows)
    path = put(tmp_path / name, data)
    whole = read(path)
    assert (whole.rows, whole.rejects) == (rows, [])
    set_sizes(monkeypatch, RANGE=rng.randrange(20, 200), BLOCK=rng.choice([3, 90, 1000]))
    parted = read(path)
    assert (parted.written, parted.rejects) == (whole.written, [])
    assert parted.warnings == whole.warnings


@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_file_gives_the_same_in_ranges_as_whole(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    gap = rng.choice([";", "\t", ", ", "; "])
    header = f"prompt{gap}x\n"
    pieces = [
        "a",
        gap,
        gap,
        gap[0],
        " ",
        "\n",
        "\r",
        '"',
        f'\n1{gap}"b\nc"\n',
        "0,5",
        "\n" + header,
    ]
    body = "".join(rng.choices(pieces, [rng.random() for _ in pieces], k=60))
    path = put(tmp_path / "a.csv", f"Title\n{header}cat{gap}0,5\n{body}")
    whole = read_prompts(path)
    set_sizes(monkeypatch, RANGE=rng.randrange(8, 60), BLOCK=rng.choice([1, 10, 100]))
    parted = read_prompts(path)
    assert (parted.rows, parted.rejects) == (whole.rows, whole.rejects)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("caption,x\ncat,0.5\n\n  \n,\n,,,\ndog,2\n", ""),
        ("sep=;\ncaption;x\ncat;0.5\ndog;2\n", ""),
        ("My data\n\ncaption,x\ncat,0.5\ndog,2\n", "skipped, from 'My data' on"),
        ("# prompt, seed 1\ncaption,x\ncat,0.5\ndog,2\n", "above the header were skipped"),
        ("caption,x\ncat,0.5\nCaption, X\ndog,2\n", "its header comes again"),
        ('caption, x\n"cat", "0.5"\ndog, 2\n', "the space after each delimiter"),
        ('caption, x\ncat, 0.5\n"dog","2"\n', "the space after each delimiter"),
        ("caption;x\ncat;0,5\ndog;2\n", "Commas in the column 'x' were read as decimal points"),
        ("caption;x\ncat;0,5\n" + "caption;x\n" * 3 + "dog;2\n", "read as decimal points"),
        ("caption\tx\ncat\t0,5\ndog\t2\n", "read as decimal points"),
    ],
)
def test_whatever_was_skipped_or_guessed_is_warned_of(tmp_path, any_blocks, text, warning):
    found = read_prompts(put(tmp_path / "a.csv", text))
    assert (found.rows, found.rejects) == (ROWS, [])
    assert warning in found.warnings
    assert bool(warning) == bool(found.warnings)


def test_many_files_with_one_habit_give_one_warning(tmp_path):
    for name in "abc":
        put(tmp_path / f"{name}.csv", "Title\ncaption,x\ncat,1\n")
    (warning,) = read_prompts(tmp_path).warnings.splitlines()
    assert "a.csv and 2 more: the lines above" in warning


@pytest.mark.parametrize("text", ["id,words\n1,text\n", "id,words\na,text\n", "words\ntext\n"])
def test_a_row_that_holds_a_usual_name_is_not_taken_for_the_header(tmp_path, text):
    with pytest.raises(UserError, match="has no prompt column"):
        read_prompts(put(tmp_path / "a.csv", text))


def test_the_header_is_also_known_by_a_flags_column(tmp_path):
    path = put(tmp_path / "a.csv", "Title\nwords;x\ncat;0.5\ndog;2\n")
    assert read_prompts(path, prompt_field="words").rows == ROWS


def test_spaces_in_the_header_alone_leave_the_values_theirs(tmp_path):
    path = put(tmp_path / "a.csv", "prompt, response\np,r\np, s\n")
    assert read(path)["response"] == ["r", " s"]


def test_a_quoted_value_need_not_have_the_space_that_the_others_have(tmp_path):
    path = put(tmp_path / "a.csv", 'id, caption, x\n1,"a, b", 0.5\n')
    assert read_prompts(path).rows == [{"id": 1, "prompt": "a, b", "x": 0.5}]


def test_a_second_header_in_another_order_is_an_error(tmp_path, any_blocks):
    with pytest.raises(UserError, match=r"another order \(x, caption\)"):
        read_prompts(put(tmp_path / "a.csv", "caption,x\ncat,1\nx,caption\n2,dog\n"))


def test_skipped_rows_do_not_move_a_malformed_rows_number(tmp_path, any_blocks):
    found = read_prompts(put(tmp_path / "a.csv", "caption,x\na,1\n,\ncaption,x\nbad\nb,2\n,3\n"))
    assert found.reasons == [(2, "malformed_row"), (4, "empty_prompt")]


@pytest.mark.parametrize(
    ("delimiter", "texts", "values"),
    [
        (";", ["1.234,5", "-1\u00a0234,5", "1,5E-1", ""], [1234.5, -1234.5, 0.15, None]),
        (";", ["4,512"], [4.512]),
        (";", ["1,234", "0.5"], ["1,234", "0.5"]),
        ("\t", ["1,234"], ["1,234"]),
        ("\t", ["3,7", "0.5"], ["3,7", "0.5"]),
        (",", ['"1920,1080"'], ["1920,1080"]),
        (";", ["a", "b", "1,5"], ["a", "b", "1,5"]),
    ],
)
def test_a_comma_is_a_decimal_point_only_where_the_file_shows_it(
    tmp_path, delimiter, texts, values
):
    lines = (f"cat{delimiter}{text}\n" for text in texts)
    path = put(tmp_path / "a.csv", f"caption{delimiter}x\n" + "".join(lines))
    assert read_prompts(path)["x"] == values


def test_a_point_that_may_mark_thousands_is_warned_of(tmp_path):
    found = read_prompts(put(tmp_path / "a.csv", "caption;x;frames\ncat;0,5;1.200\n"))
    assert "'frames' has numbers like 1.234" in found.warnings


def test_responses_and_golds_keep_their_commas(tmp_path):
    found = read(put(tmp_path / "a.csv", "prompt;response;answer;score\n1,5;2,5;1,000;0,5\n"))
    assert found.rows == [{"prompt": "1,5", "response": "2,5", "answer": "1,000", "score": 0.5}]
    assert found[columns.GROUND_TRUTH] == ["1,000"]
