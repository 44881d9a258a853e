"""However unequal the rows are, they are read and spilled a bounded number of bytes at a time."""

import gc
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.readers.parquet import ParquetReader
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings
from rollsift.storage.key_ranges import buckets
from tests.readers.reading import put, read_prompts, set_sizes
from tests.storage.test_spill import spill
from tests.support import column, scored, write_parquet

BLOCK = 1 << 18
FORMS = {
    "text": lambda values: values,
    "bytes": lambda values: values.cast(pa.large_binary()),
    "categories": lambda values: values.dictionary_encode(),
    "messages, after none": lambda values: pa.ListArray.from_arrays(
        [0, 0, 0, *range(3, len(values) + 1)], pa.StructArray.from_arrays([values], ["content"])
    ),
}


def unequal_texts(seed):
    """Stretches of short rows, of one long value, and of a few long ones."""
    rng = random.Random(seed)
    texts = [str(n) for n in range(rng.choice([3, 64, 1500]))]
    for _ in range(2):
        long = [letter * rng.choice([40_000, 100_000]) for letter in "abc"[: rng.choice([1, 3])]]
        texts += rng.choices(long, k=rng.randrange(300, 500)) + ["short"] * rng.randrange(700)
    return pa.array(texts)


@pytest.fixture(scope="session")
def pools():
    """Keeps each pool for as long as a buffer of it may live."""
    return []


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("form", FORMS)
def test_parquet_takes_memory_by_the_block_and_not_by_the_row(
    tmp_path, monkeypatch, pools, form, seed
):
    set_sizes(monkeypatch, BLOCK=BLOCK)
    values = FORMS[form](unequal_texts(seed))
    pq.write_table(pa.table({"x": values}), tmp_path / "a.parquet", row_group_size=2000)
    usual = pa.default_memory_pool()
    pools.append(pool := pa.proxy_memory_pool(usual))
    pa.set_memory_pool(pool)
    try:
        reader, row = ParquetReader(*list_files(tmp_path, Kind.PROMPT), ReadSettings()), 0
        for ends in reader.ranges():
            for block in reader.read(*ends, BLOCK):
                assert block.batch.nbytes <= BLOCK
                assert block.batch["x"] == values[row : row + block.records].cast(
                    reader.schema[0].type
                )
                row += block.records
    finally:
        pa.set_memory_pool(usual)
    assert row == len(values)
    assert BLOCK < pool.max_memory() < 40 * BLOCK


def test_no_footer_stays_in_memory_once_its_range_is_read(tmp_path):
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    pq.write_table(pa.table({"x": ["a", "b"], "n": [1, 2]}), tmp_path / "a.parquet")
    gc.disable()  # the command collects seldom, and a large file's footer takes many MB
    try:
        before = footers()
        reader = ParquetReader(*list_files(tmp_path, Kind.PROMPT), ReadSettings())
        assert sum(block.records for block in reader.read(0, 1, BLOCK)) == 2
        assert footers() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(3))
def test_long_rows_among_many_short_ones_do_not_share_a_bucket(tmp_path, monkeypatch, seed):
    set_sizes(monkeypatch, BUCKET=BLOCK)
    texts, at = [""] * 20_000, random.Random(seed).randrange(19_000)
    texts[at : at + 60] = ["x" * 100_000] * 60
    spilled = spill(tmp_path, [(range(len(texts)), {"text": texts})], 1 << 30)
    loaded = [key_range.load_sorted() for key_range in spilled.split(buckets([spilled]))]
    assert [text for batch in loaded for text in batch["text"].to_pylist()] == texts
    assert max(batch.nbytes for batch in loaded) < 2 * BLOCK


@pytest.mark.parametrize("size", [30, 700, 1 << 20])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_line_beyond_the_limit_costs_its_row_alone(tmp_path, monkeypatch, size, end):
    set_sizes(monkeypatch, LONGEST_LINE=100, SAMPLE=40, BLOCK=60, RANGE=size)
    monkeypatch.setattr("rollsift.readers.text.PEEK", 16)
    prompts = ["a" * 500, "b", "c" * 500, "d" * 300, "e", "f" * 500]
    for name, form in (("a.txt", "{}"), ("a.jsonl", '{{"prompt": "{}"}}')):
        found = read_prompts(put(tmp_path / name, "\n".join(map(form.format, prompts)) + end))
        assert found["prompt"] == ["b", "e"]
        assert found.reasons == [(row, "malformed_row") for row in (1, 3, 4, 6)]
        assert all("the limit for a row" in row["detail"] for row in found.rejects)
    with pytest.raises(UserError, match=r"a\.csv has a line of over .* near byte 7"):
        read_prompts(put(tmp_path / "a.csv", "\n".join(["prompt", *prompts])))


def test_a_row_group_beyond_the_limit_costs_its_rows_alone(rollsift, tmp_path, monkeypatch):
    set_sizes(monkeypatch, LONGEST_LINE=1 << 20)
    rows = [row | {"response": row["response"] * 500} for row in scored(a=[0, 1, 1, 2])]
    rows[1]["response"] = "r" * (2 << 20)
    path = write_parquet(tmp_path / "a.parquet", rows, row_group_size=1)
    run = rollsift("run", "--rollouts", path, "--k", "all")
    assert column(run.data, "response") == [rows[n]["response"] for n in (0, 2, 3)]
    assert [(r["source_row"], r["reason"]) for r in run.rejects] == [(2, "malformed_row")]


@pytest.mark.slow
def test_two_gigabytes_of_one_repeated_response_go_through(rollsift, tmp_path):
    rows = np.arange(56_064)
    responses = pa.DictionaryArray.from_arrays(np.int32(rows >= 64), ["short", "x" * 40_000])
    table = pa.table({"prompt": (rows // 8).astype(str), "response": responses, "score": rows % 8})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    run = rollsift("run", "--rollouts", tmp_path / "a.parquet", "--top_k", 1)
    assert (run.manifest["rollouts"]["read"], run.manifest["rollouts"]["kept"]) == (56_064, 7008)
