import json
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollsift.curation.conditions import VALUE, Condition, Expression
from rollsift.data import as_written
from rollsift.data.fields import noting_keys
from rollsift.errors import UserError
from tests.readers.reading import read_prompts

ROWS = noting_keys(
    as_written.from_rows(
        [
            {
                "prompt": "it's a cat",
                "Motion Score": 1,
                "info": {"level": 1},
                "tags": ["a"],
                "x": 1,
            },
            {"prompt": "dog", "Motion Score": 2.5, "info": {"level": 5, "more": 1}, "tags": []},
            {"prompt": "é", "Motion Score": None, "info": {"more": 2}, "tags": None, "x": "n/a"},
        ]
    )
)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("motion_score between 2 and 3", [1]),
        ('"Motion Score" < 2 or MOTION_SCORE is null', [0, 2]),
        ("not motion_score < 2", [1]),
        ("info.level >= 3 -- the hard ones", [1]),
        ("prompt like '%''s%' and prompt_words = 3", [0]),
        ("len(list_filter(tags, lambda t: t = 'a')) > 0", [0]),
        ("try_cast(x as int) = 1", [0]),
        ("prompt in ('é', 'rows', '1')", [2]),
        ("true", [0, 1, 2]),
        ("x >= 1 or x = 'n/a'", [0, 2]),
        ("x + 1 = 2 and x like '1%' and length(x) = 1", [0]),
        ("x is null", [1]),
        ("age(date '2020-01-03', date '2020-01-01') > interval 1 day", [0, 1, 2]),
        pytest.param(" or ".join(f"x = {n}" for n in range(900)), [0], id="many alternatives"),
        ("x = x and x != 'n/a'", [0]),
        ("info.level in ('5', 'hard')", [1]),
    ],
)
def test_a_condition_holds_for_these_rows(text, rows):
    assert Condition(text).holds_for(ROWS).nonzero()[0].tolist() == rows
    assert not len(Condition(text).holds_for(ROWS[:0]))
    assert [row for row in range(3) if Condition(text).holds_for(ROWS[row : row + 1])[0]] == rows


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_nan_is_no_number(kind):
    batch = pa.record_batch({"a": np.array([1, np.nan, 3], kind)})
    assert Condition("a > 2").holds_for(batch).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("motion_score >", "syntax error"),
        ("", "syntax error"),
        ("motion_scor > 1", "Did you mean 'Motion Score'"),
        ("duration > 1", "worked out from a timestamp"),
        ("prompt > 1", "prompt is text"),
        ("no_such(prompt)", "no_such"),
        ("prompt.upper() = 'A'", r"write upper\(prompt\)"),
        ("true; select 1", "more than a condition"),
        ("true limit 1", "more than a condition"),
        ("true union select 1", "more than a condition"),
        ("motion_score > avg(motion_score)", "aggregate"),
        ("row_number() over () < 3", "one row"),
        ("random() < 0.5", "other rows each time"),
        ("now() > '2020-01-01'", "at another time"),
        ("CURRENT_DATE > '2020-01-01'", "at another time"),
        ("age(date '2020-01-01') > interval 1 day", "at another time"),
        ("ago(interval 1 day) > '2020-01-01'", "at another time"),
        pytest.param("x + " * 250 + "1 > 0", "nested more than 200", id="a long sum"),
        pytest.param("x + " * 900 + "1 > 0", "nested more than 200", id="a longer sum"),
        pytest.param("not " * 900 + "true", "nested more than 200", id="many nots"),
        ("prompt::int > 0", "Could not convert"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(text, cause):
    with pytest.raises(UserError, match=cause) as refusal:
        Condition(text).holds_for(ROWS)
    assert f"--where {text!r}" in str(refusal.value)


def test_a_condition_reads_and_writes_no_file(tmp_path):
    (tmp_path / "secret").write_text("dog")
    for text in (
        f"prompt in (select content from read_text('{tmp_path}/secret'))",
        f"true; copy (select 1) to '{tmp_path}/new'",
    ):
        with pytest.raises(UserError):
            Condition(text).holds_for(ROWS)
    assert [file.name for file in tmp_path.iterdir()] == ["secret"]
    shut = Condition("not current_setting('enable_external_access')")
    assert shut.holds_for(pa.record_batch({"a": [1]})).all()


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, Decimal])
def test_a_score_that_is_written_as_the_limit_is_within_bounds_and_conditions(tmp_path, kind):
    written = ["0.1", "0.35", "0.57", "0.7", "0.95"]
    batch = pa.record_batch({"prompt": written, "a": pa.array(list(map(kind, written)))})
    pq.write_table(pa.table(batch), path := tmp_path / "p.parquet")
    for text in written:
        limit = {"a": float(text)}
        assert read_prompts(path, min=limit, max=limit)["prompt"] == [text]
        holds = Condition(f"a between {text} and {text}").holds_for(batch)
        assert batch["prompt"].filter(holds).to_pylist() == [text]


MIXED = [2, 2.5, 2.0, 5, None, -7, 0.25]
NESTED = [{"s": "hi there", "a": 1}, {"s": "", "a": 2.0}, {"s": "x y", "a": 3, "b": [1]}]
LISTS = [[1, 2], [1.5, 2], [2.0]]
ANYTHING = [3, "3", 2.0, True, None, [1, 2], [0.5], [1, "a"], {"a": 1}, NESTED]
USER, REPLY = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "4"}
CALL = {"role": "assistant", "content": None, "calls": [{"name": "python"}]}
CHATS = [[USER, REPLY], [USER, CALL], []]


def evaluated(text, rows):
    found = Expression(text, text).values_of(noting_keys(as_written.from_rows(rows)))
    return as_written.values_of(found, VALUE)


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("'L' || x", MIXED, ["L2", "L2.5", "L2.0", "L5", None, "L-7", "L0.25"]),
        ("'L' || (x * 2)", MIXED[:5], ["L4", "L5.0", "L4.0", "L10", None]),
        ("x // 2", MIXED[:5], [1, 1.25, 1.0, 2, None]),
        ("'L' || coalesce(x, 1)", [2.5, None, 3], ["L2.5", "L1", "L3"]),
        ("'L' || (x + 1)", [1, "n/a", 2.0, "3", 0.5], ["L2", None, "L3.0", "L4", "L1.5"]),
        ("'L' || (x + 1)", [2**60 + 1, 0.5], [f"L{2**60 + 2}", "L1.5"]),
        ("'L' || x", [2, "n/a", 2.0, 0.5], ["L2", "Ln/a", "L2.0", "L0.5"]),
        ("x + 0", [2**60 + 1, 7, 1.5, None, 2**70], [2**60 + 1, 7, 1.5, None, 2**70]),
        ("printf('%.2f', x)", [2, 2.5], ["2.00", "2.50"]),
        ("x = '2.0' or x = 'n/a'", [2.0, 2.5, "n/a"], [True, False, True]),
        ("try_cast(x as boolean)", [3, 1.5, 0, "n/a"], [True, True, False, None]),
        ("len(x)", [["a", "b"], "abc", [1]], [2, 3, 1]),
        ("x::varchar", [["a", "b"], "a", {"b": 1}], ['["a","b"]', "a", '{"b":1}']),
        *(
            (text, [{"a": 1}, {"b": 2.5}, "c"], ['L{"a":1}', 'L{"b":2.5}', "Lc"])
            for text in ("'L' || x", "concat('L', x)", "format('L{}', x)", "printf('L%s', x)")
        ),
        ("'L' || x['a']", [{"a": {"b": 1}}, {"a": "c"}], ['L{"b":1}', "Lc"]),
        ("array_to_string(x, ' ')", [[{"a": 1}], [{"b": 2}], ["c"]], ['{"a":1}', '{"b":2}', "c"]),
        ("format('{}', x)", [[{"a": 1}], [{"b": 2}]], ['[{"a":1}]', '[{"b":2}]']),
        ("[len(m::varchar) for m in x]", [["abc"], [{"a": 1}, {"b": 1}]], [[3], [7, 7]]),
        ("x || x", [[{"a": 1}], [{"b": 2}]], [[{"a": 1}] * 2, [{"b": 2}] * 2]),
        ("'L' || (x.a * 2)", NESTED, ["L2", "L4.0", "L6"]),
        ("case when x.a > 1 then x.s end", NESTED, [None, "", "x y"]),
        ("nullif(x.s, '')", NESTED, ["hi there", None, "x y"]),
        ("split_part(x.s, ' ', 1)", NESTED, ["hi", "", "x"]),
        ("list_value(x.s)", NESTED, [["hi there"], [""], ["x y"]]),
        ("x > '10'", [9, 11, 2.5, "9", "1", None], [False, True, False, True, False, None]),
        ("x > '1.6'", [2, 1.5, 2**60 + 1], [True, False, True]),
        ("case when true then x end", ANYTHING, ANYTHING),
        ("coalesce(null, x)", ANYTHING, ANYTHING),
        ("coalesce(x, 'none')", [3, None, "3", 2.0], [3, "none", "3", 2.0]),
        ("coalesce(x, 'none')", [3, None], [3, "none"]),
        ("coalesce(x, false)", [True, 0.0, 1.0], [True, 0, 1]),
        ("x::varchar", LISTS, ["[1,2]", "[1.5,2]", "[2]"]),
        ("array_to_string(x, ' ')", LISTS, ["1 2", "1.5 2.0", "2.0"]),
        ("array_to_string(x, ' ')", [[1, 2], ["a"], [0.5]], ["1 2", "a", "0.5"]),
        ("'' || to_json(x)", [[[1], [None]], [[0.5], [2]]], ["[[1],[null]]", "[[0.5],[2.0]]"]),
        ("'L' || x[-1]", LISTS, ["L2", "L2", "L2.0"]),
        ("x[1]", [[1], ["a"], "bc", [], None], [1, "a", "b", None, None]),
        ("x['a']", [{"a": value} for value in ANYTHING], ANYTHING),
        ("x['A'] > '10'", [{"a": 9}, {"a": "9", "b": 1}], [False, True]),
        ("x[-1].s = 'x y'", [NESTED, NESTED[:1]], [True, False]),
        ("x[-1].content", CHATS, ["4", None, None]),
        ("x[2].calls is null", CHATS, [True, False, True]),
        ("x[2].calls[1].name", CHATS, [None, "python", None]),
        ("x[1]::varchar", CHATS, [*['{"content":"hi","role":"user"}'] * 2, None]),
        ("x['a'] like '1%'", [{"a": 1}, {"a": 2.5}, {"a": "1a", "b": 1}], [True, False, True]),
        ("x['it''s \"a\".b']", [{'it\'s "a".b': 1}, {'it\'s "a".b': 2, "c": 1}], [1, 2]),
        ("x[2:]", CHATS, [[REPLY], [CALL], []]),
        ("list_transform(x, lambda m: m['role'])", CHATS, [*[["user", "assistant"]] * 2, []]),
        ("[m.content for m in x if m.role = 'user']", CHATS, [["hi"], ["hi"], []]),
        ("list_sum([len(m.content) for m in x])", CHATS[:2], [3, 2]),
        ("list_filter(x, lambda m: m.role != 'user')", CHATS, [[REPLY], [CALL], []]),
        ("list_filter(x, lambda m: m.role = 'user')[-1].content", CHATS, ["hi", "hi", None]),
        ("list_last(x).role", CHATS, ["assistant", "assistant", None]),
        ("[m.a for m in x]", [NESTED[:1], NESTED[2:]], [[1], [3]]),
        ("[to_json(m) for m in x]", [[{"a": 1}], [{"b": 1}]], [['{"a":1}'], ['{"b":1}']]),
        ("x['s']", NESTED, ["hi there", "", "x y"]),
        ("'' || to_json(x)", NESTED, [json.dumps(n, separators=(",", ":")) for n in NESTED]),
    ],
)
def test_a_rows_value_owes_nothing_to_the_rest_of_its_batch(text, given, expected):
    rows = [{"x": value} for value in given]
    assert repr(evaluated(text, rows)) == repr(expected)
    if text != "'L' || (x + 1)":  # a text among numbers is no number, and alone it is refused
        assert repr([evaluated(text, [row])[0] for row in rows]) == repr(expected)


@pytest.mark.parametrize(
    "text", ["coalesce(x, 7) // 2", "coalesce(x, '0.5')", "'L' || x", "x > '1.6'", "x * 4 // 3"]
)
def test_a_column_of_floats_is_what_it_is_to_duckdb(text):
    batch = pa.record_batch({"x": [1.5, None, 2.0, 0.0]})
    theirs = duckdb.from_arrow(pa.table(batch)).select(text).to_arrow_table()[0]
    assert Expression(text, text).values_of(batch)[VALUE].equals(theirs.combine_chunks())


def test_mixed_fields_still_serve_as_numbers_and_lists_of_objects_by_their_keys():
    rows = [
        {"judge": 1, "f": 0.1, "chat": [{"role": "user"}, {"role": "tool", "calls": 2}]},
        {"judge": "n/a", "f": 0.2, "chat": [{"role": "user"}]},
        {"judge": 2.5, "f": 0.3, "chat": None},
    ]
    assert evaluated("greatest(judge, f)", rows) == [1, 0.2, 2.5]
    assert evaluated("printf('%.1f', judge)", rows) == ["1.0", None, "2.5"]
    lists = [{"x": each} for each in LISTS]
    assert evaluated("printf('%.1f', list_sum(x))", lists) == ["3.0", "3.5", "2.0"]
    assert evaluated("chat[2].calls = 2", rows) == [True, None, None]


def test_text_out_of_json_is_read_as_a_number_beside_one():
    rows = [{"x": {"a": "3"}}, {"x": {"a": "10", "b": 1}}, {"x": {"a": "n/a"}}]
    assert evaluated("x['a'] > 5", rows) == [False, True, None]
    chats = [{"x": [row["x"] for row in rows[:2]]}]
    assert evaluated("[m.a > 5 for m in x]", chats) == [[False, True]]
    assert evaluated("[m.score > 5 for m in x]", chats) == [[None, None]]


def test_a_choice_between_fields_keeps_each_rows_value():
    pairs = [(3, None), (None, "a"), (4, "b"), ("c", 1), (None, 2.5), (None, None)]
    rows = [{"x": x, "y": y} for x, y in pairs]
    for count in range(1, len(rows) + 1):
        found = evaluated("coalesce(x, y)", rows[:count])
        assert repr(found) == repr([3, "a", 4, "c", 2.5, None][:count])


def test_a_choice_makes_no_text_of_bytes():
    batch = pa.record_batch({"x": [b"\xff", None], "y": [1, 2]})
    with pytest.raises(UserError, match="x is binary"):
        Expression("coalesce(x, y)", "--set").values_of(batch)


def test_a_subscript_reads_typed_columns_as_duckdb_does():
    counts = pa.array([[("it's", 2)], None], pa.map_(pa.string(), pa.int64()))
    batch = pa.record_batch({"m": counts, "s": [{"a": [1, 2]}, None]})
    assert Condition("m['it''s'] = s['a'][-1]").holds_for(batch).tolist() == [True, False]
    with pytest.raises(UserError, match="s is objects"):
        Condition("s['b'] = 1").holds_for(batch)


def test_long_integers_survive_among_many_mixed_fields():
    rows = [{"x": dict.fromkeys("abcd", value)} for value in (0.5, 2**60)]
    rows[1]["x"]["a"] = 0.5
    rows.append({"x": dict.fromkeys("abcd", 2**60)})
    assert evaluated("[x.a, x.b, x.c, x.d][2]", rows) == [0.5, 2**60, 2**60]


def test_a_refused_query_is_not_repeated_with_the_same_operands(monkeypatch):
    asked, usual = [], Expression._result
    monkeypatch.setattr(Expression, "_result", lambda *given: asked.append(1) or usual(*given))
    with pytest.raises(UserError, match="Could not convert"):
        Condition("prompt::int > 0").holds_for(ROWS)
    assert len(asked) == 1


def test_a_sum_of_many_mixed_fields_takes_two_queries(monkeypatch):
    rows = [{f"s{n}": [1, 0.5][row >> n & 1] for n in range(8)} for row in range(256)]
    asked, usual = [], Expression._result
    monkeypatch.setattr(Expression, "_result", lambda *given: asked.append(1) or usual(*given))
    sums = evaluated(" + ".join(rows[0]), rows)
    assert (repr(sums), len(asked)) == (repr([sum(row.values()) for row in rows]), 2)
