import random

import numpy as np
import pyarrow as pa
import pytest

from rollsift.data import as_written
from rollsift.storage.key_ranges import KeyRange, buckets, cut
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spiller
from tests.readers.reading import set_sizes
from tests.support import column, write_jsonl


def spill(folder, batches, file_bytes=1):
    spiller = Spiller("stream", StoragePath.of(folder), file_bytes)
    for keys, values in batches:
        spiller.add(pa.record_batch(values), np.array(keys, np.uint64))
    spiller.flush()
    return KeyRange.of(spiller.index, "stream")


@pytest.mark.parametrize("seed", range(10))
def test_any_cut_gives_each_row_once_in_order_and_parts_no_key(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    set_sizes(monkeypatch, BLOCK=[2, 8000, 10**6][seed % 3])  # a run of one batch, two, or all
    choices = [0, 2**64 - 1, 2**63, 2**63 + 1, *(rng.getrandbits(64) for _ in range(seed * 5))]
    keys = rng.choices(choices, k=900)
    batches = [(keys[i : i + 150], {"row": range(i, i + 150)}) for i in range(0, 900, 150)]
    spilled, parts = spill(tmp_path, batches, rng.choice([1, 3000, 10**6])), rng.randrange(1, 30)
    loaded = [
        key_range.load_sorted()["row"].to_pylist()
        for key_range in spilled.split(cut([spilled], parts))
    ]
    assert len(loaded) == parts
    assert [row for rows in loaded for row in rows] == sorted(range(900), key=keys.__getitem__)
    assert sum(len({keys[row] for row in rows}) for rows in loaded) == len(set(keys))


def test_buckets_are_about_as_large_as_asked(tmp_path, monkeypatch):
    set_sizes(monkeypatch, BUCKET=100_000)
    spilled = spill(tmp_path, [(range(1000), {"text": ["x" * 1000] * 1000})])
    rows = [len(key_range.load_unsorted()) for key_range in spilled.split(buckets([spilled]))]
    assert sum(rows) == 1000
    assert 50 <= min(rows) <= max(rows) <= 110


def test_files_with_different_columns_load_with_one_schema(tmp_path):
    spilled = spill(tmp_path, [([2], {"x": [1]}), ([1], {"x": [0.5], "y": ["a"]})])
    loaded = spilled.load_sorted()
    assert loaded["x"].type == pa.float64()
    assert repr(as_written.to_rows(loaded)) == repr([{"x": 0.5, "y": "a"}, {"x": 1}])


def test_no_rows_still_give_a_bucket_with_their_columns(tmp_path):
    spilled = spill(tmp_path, [([], {"x": pa.array([], pa.int8())})])
    (key_range,) = spilled.split(buckets([spilled]))
    assert key_range.load_sorted() == pa.record_batch({"x": pa.array([], pa.int8())})


def test_a_group_stays_whole_when_a_late_row_turns_its_text_into_parts(
    rollsift, tmp_path, monkeypatch
):
    def rollout(content):
        return {"prompt": [{"role": "user", "content": content}], "response": "r", "score": 1}

    texts = [rollout(f"q{number}") for number in range(20)]
    path = write_jsonl(tmp_path / "a.jsonl", [*texts, *texts, rollout([{"type": "image"}])])
    set_sizes(monkeypatch, SAMPLE=1, BLOCK=path.stat().st_size * 2 // 3, SPILL=1, BUCKET=4000)
    run = rollsift("run", "--rollouts", path, "--k", "all")
    assert sorted(group["size"] for group in run.groups) == [1] + [2] * 20


def test_keep_order_holds_between_groups_that_start_in_one_row(rollsift, tmp_path):
    row = {"prompt": "p", "responses": list("hgfedcba"), "score": list(range(8))}
    path = write_jsonl(tmp_path / "a.jsonl", [row])
    run = rollsift("run", "--rollouts", path, "--group_by", "score", "--k", "all", "--keep_order")
    assert column(run.data, "response") == row["responses"]
    assert column(run.groups, "reward_mean") == row["score"]
