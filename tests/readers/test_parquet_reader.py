import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift.errors import UserError
from rollsift.transforms import ReadKoalaPrompts
from tests.readers.reading import put, read, read_prompts, set_sizes
from tests.support import write_parquet

WORD = pa.dictionary(pa.int32(), pa.string())
COLUMNS = {
    "word": pa.array(["a", None, "a"], WORD),
    "words": pa.array([["a"], None, []], pa.list_(WORD)),
    "pair": pa.array([["a", "b"]] * 3, pa.list_(pa.string(), 2)).cast(pa.list_(WORD, 2)),
    "view": pa.array(["a", None, "c"], pa.string_view()),
    "large": pa.array([[1], [], None], pa.large_list(pa.int8())),
    "image": pa.array([{"bytes": b"\xff\x00", "path": None}, None, {"bytes": b"", "path": "p"}]),
    "map": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int64())),
    "price": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("2.00")]),
    "day": pa.array([datetime.date(2024, 1, 2), None, None]),
    "json": pa.array(['{"a":1}', None, "2"], pa.json_()),
    "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
    "nothing": pa.nulls(3),
}


def write_columns(path, **columns):
    main = {"prompt": pa.array(["p"] * 3, WORD), "response": ["a", "b", "c"], "score": [0, 1, 2]}
    pq.write_table(pa.table(main | columns), path, row_group_size=2)
    return path


def test_columns_of_every_type_come_through_a_run(rollsift, tmp_path):
    path = write_columns(tmp_path / "a.parquet", **COLUMNS)
    rows = rollsift("run", "--rollouts", path, "--k", "all", "--group_by", ",".join(COLUMNS)).data
    rows.sort(key=lambda row: row["response"])
    for name, values in COLUMNS.items():
        assert [row[name] for row in rows] == values.to_pylist(), name


def test_json_lines_output_holds_what_json_has_no_type_for(rollsift, tmp_path):
    when = pa.array([1, None, None], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([when], ["at"])
    path = write_columns(tmp_path / "a.parquet", when=when, nested=nested, **COLUMNS)
    rows = rollsift("run", "--rollouts", path, "--k", "all", "--output_format", "jsonl").data
    row = min(rows, key=lambda row: row["response"])
    assert row["when"] == row["nested"]["at"] == "1970-01-01 00:00:00.000000001"
    assert row["image"] == {"bytes": "/wA=", "path": None}
    assert (row["price"], row["day"], row["huge"]) == ("1.50", "2024-01-02", 2**64 - 1)
    assert row["json"] == {"a": 1}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_type_can_meet_text_in_another_file(tmp_path, name):
    write_columns(tmp_path / "a.parquet", x=COLUMNS[name])
    write_columns(tmp_path / "b.parquet", x=["x", "y", "z"])
    found = read(tmp_path)["x"]
    assert [value is None for value in found[:3]] == COLUMNS[name].is_null().to_pylist()
    assert found[3:] == ["x", "y", "z"]


@pytest.mark.parametrize(("size", "block"), [(1, 1), (900, 100), (1 << 20, 1 << 20)])
def test_nested_rows_keep_their_numbers_in_any_ranges(tmp_path, monkeypatch, size, block):
    set_sizes(monkeypatch, RANGE=size, BLOCK=block)
    rows = [
        {"prompt": [{"role": "user", "content": f"q{n}"}], "response": None if n == 17 else "r"}
        for n in range(1, 30)
    ]
    found = read(write_parquet(tmp_path / "a.parquet", rows, row_group_size=4))
    assert found.rows == rows[:16] + rows[17:]
    assert (found["rollout_id"][-1], found.reasons) == ("0-29-0", [(17, "no_response")])


def test_a_file_is_cut_near_its_middle_and_each_range_knows_its_share(tmp_path, monkeypatch):
    rows = [{"prompt": f"{n:1000}"} for n in range(25)]
    file = write_parquet(tmp_path / "a.parquet", rows, row_group_size=10)
    set_sizes(monkeypatch, RANGE=21_500)
    ranges = ReadKoalaPrompts(file).plan.ranges
    assert [part.reader.records(part.start, part.end) for part in ranges] == [10, 15]
    assert ranges[0].bytes < ranges[1].bytes


def test_a_file_without_rows_still_gives_its_columns(tmp_path):
    pq.write_table(
        pa.schema({"caption": pa.string(), "x": pa.int8()}).empty_table(), tmp_path / "a.parquet"
    )
    assert read_prompts(tmp_path).written.schema == pa.schema(
        {"prompt": pa.string(), "x": pa.int8()}
    )


def test_a_cut_off_file_is_an_error(tmp_path):
    path = write_columns(tmp_path / "a.parquet")
    with pytest.raises(UserError, match=r"a\.parquet cannot be read as Parquet"):
        read(put(path, path.read_bytes()[:-30]))


def test_text_that_is_not_utf8_costs_its_row_alone(tmp_path):
    text = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    for values in (text, pa.ListArray.from_arrays([0, 1, 2, 3], text)):
        found = read(write_columns(tmp_path / "a.parquet", x=values))
        assert (found["response"], found.reasons) == (["a", "c"], [(2, "malformed_row")])


def test_a_long_row_is_not_blamed_for_a_fault_in_the_one_beside_it(tmp_path, monkeypatch):
    set_sizes(monkeypatch, BLOCK=4000)
    text = pa.array([b"a"] * 200 + [b"\xff" * 5000, b"c" * 5000]).view(pa.string())
    values = pa.ListArray.from_arrays(range(203), text)
    rows = pa.table({"prompt": ["p"] * 202, "response": ["r"] * 202, "x": values})
    pq.write_table(rows, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").reasons == [(201, "malformed_row")]


def test_nesting_beyond_the_limit_is_refused_from_the_footer(tmp_path):
    def nested(depth):
        return [nested(depth - 1)] if depth else 1

    row = {"prompt": "p", "response": "r", "x": nested(29)}
    assert read(write_parquet(tmp_path / "a.parquet", [row])).rows == [row]
    with pytest.raises(UserError, match="'x' is nested more than 30 deep"):
        read(write_parquet(tmp_path / "a.parquet", [row | {"x": nested(30)}]))


def test_a_page_whose_checksum_is_wrong_is_an_error(tmp_path):
    rows = [{"prompt": "p", "response": f"answer {n}"} for n in range(10)]
    options = {"compression": "none", "write_statistics": False, "row_group_size": 5}
    path = write_parquet(tmp_path / "a.parquet", rows, write_page_checksum=True, **options)
    assert read(path).rows == rows
    with pytest.raises(UserError, match=r"a\.parquet .* in row group 1: .*checksum"):
        read(put(path, path.read_bytes().replace(b"answer 7", b"answer 1")))


def test_damage_to_our_own_output_is_seen(run):
    rows = [{"prompt": "p", "response": f"answer {n}", "score": n} for n in range(2)]
    (shard,) = (folder := run(rows).folder).glob("data/*.parquet")
    put(shard, shard.read_bytes().replace(b"answer 0", b"answer 7"))
    with pytest.raises(OSError, match="checksum"):
        load(folder).data.to_table()
    with pytest.raises(UserError, match=f"{shard.name} .*checksum"):
        read(folder)


@pytest.mark.parametrize("lists", [pa.list_, pa.large_list])
@pytest.mark.parametrize("role", [pa.string(), pa.dictionary(pa.int32(), pa.string())])
def test_messages_with_a_key_that_is_always_null_are_read_and_widened(tmp_path, lists, role):
    turn = {"role": "user", "content": "q", "tool_calls": None}
    kind = lists(pa.struct({"role": role, "content": pa.string(), "tool_calls": pa.null()}))
    pq.write_table(pa.table({"prompt": pa.array([[turn] * 3], kind)}), tmp_path / "a.parquet")
    assert read_prompts(tmp_path)["prompt"] == [[turn] * 3]
    write_parquet(tmp_path / "b.parquet", [{"prompt": [turn | {"name": "n"}]}])
    wanted = [[turn] * 3, [turn | {"name": "n"}]]
    assert read_prompts(tmp_path)["prompt"] == wanted
