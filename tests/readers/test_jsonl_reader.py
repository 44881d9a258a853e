import itertools
import json
import math
import random

import pyarrow as pa
import pytest

from rollsift.data import columns
from rollsift.data.arrow_types import JSON
from rollsift.errors import UserError
from tests.readers.reading import compressed, put, read, read_prompts, set_sizes
from tests.support import exactly, write_jsonl

BROKEN = [
    *('{"prompt": "cut', "[1]", "null", "words", '{"prompt": "a"}{"prompt": "b"}', '{"prompt":'),
    *('{"prompt": "\\ud800"}', '{"prompt": "\\udc00"}', '{"prompt": "a",}', '{"prompt": "a\tb"}'),
    '{"prompt": "a", "deep": ' + "[" * 2000 + "]" * 2000 + "}",
]
ANSWER = {"role": "assistant", "content": "a"}


def random_value(rng, shape):
    if rng.random() < 0.3:
        return None
    if isinstance(shape, list):
        return [random_value(rng, shape[0]) for _ in range(rng.randrange(3))]
    if isinstance(shape, dict):
        return {key: random_value(rng, inner) for key, inner in shape.items() if rng.random() < 0.7}
    texts = ["", "2024-01-01", "é\u2028\n", "007", "😀"]
    return rng.choice({int: [0, -(2**62)], float: [3, 0.1], str: texts, bool: [True, False]}[shape])


@pytest.mark.parametrize("seed", range(50))
def test_any_ranges_give_the_rows_that_were_written(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    shape = {"n": int, "x": float, "s": str, "l": [[str]], "o": {"b": bool, "l": [{"n": int}]}}
    rows, lines, broken = [], [], []
    for number in range(30):
        if number and rng.random() < 0.1:
            lines.append(rng.choice(BROKEN))
            broken.append((number + 1, "malformed_row"))
            continue
        rows.append({"prompt": f" p{number}"} | (random_value(rng, shape) or {}))
        line = json.dumps(rows[-1], ensure_ascii=rng.random() < 0.5)
        lines.append(rng.choice([""] * 20 + [" ", "\n", " \n"]) + line)
    ending = rng.choice(["\n", "\r\n"])
    text = rng.choice(["", "\ufeff"]) + ending.join(lines) + rng.choice(["", ending])
    block, size = rng.choice([1, 200, 9999]), rng.randrange(30, 900)
    set_sizes(monkeypatch, RANGE=size, BLOCK=block, SAMPLE=rng.choice([1, 300, 9999]))
    found = read_prompts(put(tmp_path / "a.jsonl", text))
    assert exactly(found.rows) == exactly(rows)
    assert found.reasons == broken


@pytest.mark.parametrize("line", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_line_costs_one_row(tmp_path, any_blocks, line):
    path = put(tmp_path / "a.jsonl", f'{{"prompt": "x"}}\n{line}\n{{"prompt": "y"}}\n')
    found = read_prompts(path)
    assert (found["prompt"], found.reasons) == (["x", "y"], [(2, "malformed_row")])


@pytest.mark.parametrize("seed", range(40))
def test_an_array_or_indented_objects_are_read_as_lines_are(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = ["\\", '"', "[", "]", "{", "}", ",", "\n", " ", "é", "\\\\"]
    rows = [
        {"prompt": "p" + "".join(rng.choices(pieces, k=5)), "x": [{"y": [n, 1]}]} for n in range(9)
    ]
    text = rng.choice(
        [
            json.dumps(rows),
            json.dumps(rows, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
            json.dumps(rows[:4]) + "\n" + json.dumps(rows[4:]),
            "".join(json.dumps(row, indent=1) for row in rows),
            "\r".join(map(json.dumps, rows)),
            "\n".join(map(json.dumps, rows)),
        ]
    )
    data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    name = rng.choice(["a.json", "a.jsonl", "a.json.gz"])
    set_sizes(monkeypatch, RANGE=50, BLOCK=rng.choice([1, 7, 9999]))
    found = read_prompts(put(tmp_path / name, compressed(data, "gzip") if "gz" in name else data))
    assert (found.rows, found.rejects) == (rows, [])


def test_an_odd_item_of_an_array_costs_one_row_and_a_cut_off_array_is_an_error(tmp_path):
    text = '[{"prompt": "a"}, 7, {"prompt": "line\nbreak"}, {"prompt": "b"},]'
    found = read_prompts(put(tmp_path / "a.json", text))
    assert (found["prompt"], [row for row, _ in found.reasons]) == (["a", "b"], [2, 3])
    assert read_prompts(put(tmp_path / "a.json", "[]\n")).rows == []
    with pytest.raises(UserError, match=r"a\.json ends inside its JSON"):
        read_prompts(put(tmp_path / "a.json", text[:-5]))


def test_nan_is_a_missing_value_of_any_type(tmp_path, any_blocks):
    row = {"prompt": "p", "response": "r", "score": 0.5, "images": ["a.png"], "m": {"x": 0.5}}
    rows = [row, *(row | {name: math.nan} for name in ("score", "images", "response"))]
    found = read(write_jsonl(tmp_path / "a.jsonl", [*rows, row | {"m": {"x": math.nan}}]))
    assert found.rows == [
        row,
        row | {"score": None},
        row | {"images": None},
        row | {"m": {"x": None}},
    ]
    assert found.reasons == [(4, "no_response")]


MIXES = [
    *([True, 1, "x"], [False, 0.5], [2**53 + 1, 0.5, 3], [[-(2**60) - 1], [0.5]], [2**53, 0.5]),
    *([2**60 + 1, 3], [{"a": 2**60, "b": 1}, {"a": 1, "b": 0.5}]),
]


@pytest.mark.parametrize("values", MIXES)
def test_a_mix_loses_nothing_in_any_order_and_any_blocks(tmp_path, any_blocks, values):
    for order in itertools.permutations(values):
        rows = [{"prompt": "p", "answer": value} for value in order]
        apart = [write_jsonl(tmp_path / f"{n}.jsonl", [row]) for n, row in enumerate(rows)]
        for source in (write_jsonl(tmp_path / "a.jsonl", rows), apart):
            found = read_prompts(source)
            assert (
                exactly(found["answer"]) == exactly(found[columns.GROUND_TRUTH]) == exactly(order)
            )


def anything(rng, depth=0):
    form = rng.choice(["plain", "plain", "list", "object"] if depth < 3 else ["plain"])
    if form == "list":
        return [anything(rng, depth + 1) for _ in range(rng.randrange(3))]
    if form == "object":
        return {key: anything(rng, depth + 1) for key in rng.sample(["a", "b"], rng.randrange(3))}
    return rng.choice([None, None, True, 1, 0.5, 2.0, 2**60 + 1, "x"])


@pytest.mark.parametrize("seed", range(40))
def test_values_of_any_types_come_out_as_written_in_any_blocks(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    rows = [
        {"prompt": [{"role": "user", "content": anything(rng, 1)}], "x": anything(rng)}
        | {"y": [anything(rng, 2)], "z": {"a": anything(rng, 3)}}
        for _ in range(4)
    ]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    assert exactly(read_prompts(path).rows) == exactly(rows)
    set_sizes(monkeypatch, SAMPLE=1, BLOCK=rng.choice([1, 250]))
    assert exactly(read_prompts(path).rows) == exactly(rows)


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 2**64 - 1, 1e19, -0.0, 1e-5, math.inf])
def test_a_number_beside_a_json_column_is_as_written(tmp_path, number):
    rows = [{"prompt": "p", "x": x, "y": [{"n": number}], "z": number} for x in (1, "a", [number])]
    assert exactly(read_prompts(write_jsonl(tmp_path / "a.jsonl", rows)).rows) == exactly(rows)


def test_broken_lines_keep_their_numbers_among_many_irregular_ones(tmp_path):
    lines = [json.dumps({"prompt": "p", "x": n if n % 2 else str(n)}) for n in range(1200)]
    for line, depth in ((600, 30), (1100, 29)):
        lines[line] = '{"prompt": "p", "x": ' + "[" * depth + "]" * depth + "}"
    lines[299] = "{"
    found = read_prompts(put(tmp_path / "a.jsonl", "\n".join(lines)))
    assert [row for row, _ in found.reasons] == [300, 601]
    assert (len(found.rows), found["x"][-2:]) == (1198, ["1198", 1199])


def test_text_beside_parts_stays_text_in_any_order(tmp_path, any_blocks):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for order in itertools.permutations(["hi", [image, {"type": "text", "text": "?"}], [], ["a"]]):
        rows = [{"prompt": [{"role": "user", "content": content}]} for content in order]
        assert read_prompts(write_jsonl(tmp_path / "a.jsonl", rows)).rows == rows


def test_the_first_response_after_a_head_of_nulls_sets_the_shape(tmp_path, any_blocks):
    pairs = [(None, None), ([], []), (["a", "b"], [1, 0]), ("c", [1]), (["d"], [2])]
    rows = [{"prompt": "p", "response": response, "score": score} for response, score in pairs]
    found = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found["response"], found["score"]) == (["a", "b", "d"], [1, 0, 2])
    assert found.reasons == [(1, "no_response"), (2, "no_response"), (4, "malformed_row")]


def test_of_usual_names_that_appear_late_each_row_takes_the_first_it_has(tmp_path, any_blocks):
    late = [{}, {"solution": "s"}, {"answer": "a"}, {"solution": "t", "answer": "b"}]
    found = read_prompts(write_jsonl(tmp_path / "a.jsonl", [{"prompt": "p"} | x for x in late]))
    assert found[columns.GROUND_TRUTH] == [None, "s", "a", "b"]


def test_ever_new_columns_are_refused(tmp_path):
    rows = [{"prompt": "p", f"key {number}": 1} for number in range(2001)]
    with pytest.raises(UserError, match=r"a\.jsonl, the rows have over 2,000 different columns"):
        read_prompts(write_jsonl(tmp_path / "a.jsonl", rows))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 0.5], pa.float64()),
        ([None, "a"], pa.string()),
        ([[], [1.5], [2]], pa.list_(pa.float64())),
        ([[None], [None, None]], pa.list_(pa.null())),
        ([{"a": None}, {"a": 1}], pa.struct({"a": pa.int64()})),
        *((values, JSON) for values in ([7, "007"], ["007", 7], [1.5, "2"], [1, 2**70])),
        *((values, JSON) for values in ([{"a": 1}, {"b": "x"}], [{}, {"a": 1}], [{}, {}])),
        ([{"a": [1]}, "text"], JSON),
    ],
)
def test_a_type_that_changes_late_widens_the_column(tmp_path, any_blocks, values, kind):
    rows = [{"prompt": "p", "x": value} for value in values]
    apart = [write_jsonl(tmp_path / f"{n}.jsonl", [row]) for n, row in enumerate(rows)]
    for found in map(read_prompts, (write_jsonl(tmp_path / "a.jsonl", rows), apart)):
        assert (exactly(found["x"]), found.written["x"].type) == (exactly(values), kind)


def test_an_object_with_ever_new_keys_is_json(tmp_path, any_blocks):
    tables = [{f"token {row}.{n}": -0.5 for n in range(100)} for row in range(4)]
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "p", "x": table} for table in tables])
    found = read_prompts(path)
    assert (found["x"], found.written["x"].type) == (tables, JSON)


def test_a_row_may_have_any_number_of_columns(tmp_path):
    row = {"prompt": "p"} | {f"c{n}": n for n in range(300)}
    assert read_prompts(write_jsonl(tmp_path / "a.jsonl", [row])).rows == [row]


def test_columns_that_appear_late_come_through_and_serve_their_fields(tmp_path, any_blocks):
    rows = [{"prompt": "a", "z": 1}, {"answer": "42", "prompt": "b", "prompt_id": "007"}]
    found = read_prompts(write_jsonl(tmp_path / "a.jsonl", rows))
    assert found.written.schema.names == ["prompt", "z", "answer", "prompt_id"]
    assert (found[columns.PROMPT_ID], found[columns.GROUND_TRUTH]) == ([None, "007"], [None, "42"])


def test_rows_that_lack_a_column_do_not_move_it(tmp_path, any_blocks):
    rows = [
        {"z": 1, "prompt": "a", "o": {"z": 1, "a": 1}},
        {"prompt": "b", "o": {"a": 2}, "new": 1},
    ]
    found = read_prompts(write_jsonl(tmp_path / "a.jsonl", rows))
    assert found.written.schema.names == ["z", "prompt", "o", "new"]
    assert found.rows == rows


@pytest.mark.parametrize("sample", [1, 9999])
@pytest.mark.parametrize(
    ("usual", "odd", "responses"),
    [
        ("r", ["r"], ["r"]),
        ("r", [], ["r"]),
        ("r", [None], ["r"]),
        ("r", {"text": "r"}, ["r"]),
        ([1, 2], "r", [[1, 2]]),
        ([1, 2], [1, "x"], [[1, 2]]),
        ([1, 2], [1, 2.5], [[1, 2]]),
        ([1, 2], [[]], [[1, 2]]),
        ([ANSWER], [ANSWER, "x"], [[ANSWER]]),
        (["r", "s"], ["r", ["s"]], ["r", "s"]),
        ([[1], [2]], [[1], ["x"]], [[1], [2]]),
    ],
)
def test_a_response_of_another_shape_costs_one_row(
    tmp_path, monkeypatch, sample, usual, odd, responses
):
    set_sizes(monkeypatch, SAMPLE=sample)
    rows = [{"prompt": "p", "response": value} for value in (usual, odd, usual)]
    found = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found["response"], found.reasons) == (responses * 2, [(2, "malformed_row")])


def test_a_nested_response_of_another_shape_costs_one_row(tmp_path, any_blocks):
    values = [{"texts": ["a", "b"]}, {"texts": "c"}, "failed", {"texts": ["d"]}]
    path = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "p", "out": value} for value in values])
    found = read(path, response_field="out.texts")
    assert found["response"] == ["a", "b", "d"]
    assert found.reasons == [(2, "malformed_row"), (3, "malformed_row")]


@pytest.mark.parametrize("sample", [1, 9999])
def test_a_row_without_its_object_leaves_the_others_their_golds(tmp_path, monkeypatch, sample):
    set_sizes(monkeypatch, SAMPLE=sample)
    values = [{"ground_truth": "1"}, "rule", {"ground_truth": "3"}]
    rows = [{"prompt": "p", "response": "r", "reward_model": value} for value in values]
    found = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found[columns.GROUND_TRUTH], found.reasons) == (["1", "3"], [(2, "malformed_row")])


def test_one_row_without_its_list_leaves_the_others_their_scores(tmp_path, any_blocks):
    rows = [{"prompt": "p", "responses": ["a", "b"], "score": s} for s in ([1, 0], -1, [0, 2])]
    found = read(write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found["score"], found.reasons) == ([1, 0, 0, 2], [(2, "malformed_row")])
