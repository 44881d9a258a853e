"""Entries are found by their keys, in logs and in sorted files, and damage costs one file."""

import contextlib
import os
import uuid

import numpy as np
import pyarrow as pa
import pytest

from rollsift.cache import files, folder
from rollsift.cache.folder import Cache
from rollsift.cache.table import DAMAGED, CacheTable
from rollsift.data import sizes
from rollsift.storage.paths import StoragePath

NAME = f"scores-{'0' * 32}"
KEYS = np.random.default_rng(0).integers(2**64, size=(3000, 2), dtype=np.uint64)


@pytest.fixture(autouse=True)
def _small_files(monkeypatch):
    monkeypatch.setattr(sizes, "CACHE_FILE", 8000)


def cache_in(output, reuse=()):
    return Cache.of(StoragePath.of(output), [StoragePath.of(each) for each in reuse])


def opened(cache, run=None):
    schema = pa.schema({"value": pa.int64()})
    return contextlib.closing(CacheTable(cache, NAME, schema, run or uuid.uuid4().hex))


def save(cache, rows, plus=0, run=None):
    with opened(cache, run) as table:
        for some in np.array_split(np.array(rows), 7):
            table.add(KEYS[some], (some + plus)[:, None].tolist())


def complete(cache):
    root = cache.own.root
    folder.remove_sorted_files(root, folder.merge_into(root, [cache]))
    folder.remove_unfinished_work(root)


def found(cache, keys=KEYS):
    with opened(cache) as table:
        rows, entries, _ = table.find(keys)
    return dict(zip(rows.tolist(), entries["value"].to_pylist(), strict=True))


@pytest.mark.parametrize("is_complete", [False, True])
def test_each_key_gets_its_latest_entry_and_no_other_key_any(tmp_path, is_complete):
    earlier = cache_in(tmp_path / "a")
    save(earlier, range(2000))
    save(earlier, range(1500, 2500), plus=10**6)
    if is_complete:
        complete(earlier)
    later = cache_in(tmp_path / "b", reuse=[tmp_path / "a"])
    assert found(later) == {n: n + 10**6 * (n >= 1500) for n in range(2500)}
    assert found(later, KEYS + np.array([0, 1], np.uint64)) == {}


def test_what_a_run_takes_from_another_folder_is_in_its_own_cache_too(tmp_path):
    save(cache_in(tmp_path / "a"), range(100))
    found(taker := cache_in(tmp_path / "b", reuse=[tmp_path / "a"]), KEYS[50:])
    complete(taker)
    assert found(cache_in(tmp_path / "c", reuse=[tmp_path / "b"])).keys() == set(range(50, 100))


def test_only_a_file_that_can_hold_a_key_is_read_and_only_once(tmp_path, monkeypatch):
    save(earlier := cache_in(tmp_path), range(3000))
    complete(earlier)
    read, usual = [], files.read
    monkeypatch.setattr(files, "read", lambda file: read.append(file.name) or usual(file))
    with opened(cache_in(tmp_path, [tmp_path])) as table:
        assert len(table.find(KEYS[:1]).rows) == len(read) == 1
        for some in np.array_split(KEYS, 5):
            table.find(some)
    assert sorted(read) == sorted(os.listdir(tmp_path / "cache" / NAME))
    assert len(read) > 8


@pytest.mark.parametrize("is_complete", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_cut_or_damaged_file_costs_only_its_own_entries(tmp_path, seed, is_complete):
    save(earlier := cache_in(tmp_path), range(3000))
    if is_complete:
        complete(earlier)
    rng, saved = np.random.default_rng(seed), sorted(tmp_path.rglob("*.parquet"))
    file = saved[rng.integers(len(saved))]
    lost = files.read(StoragePath.of(file))["value"].to_pylist()
    content = bytearray(file.read_bytes())
    content[at := rng.integers(len(content))] ^= 1
    file.write_bytes(content[:at] if seed % 2 else content)
    with opened(cache_in(tmp_path, [tmp_path])) as table:
        rows, entries, _ = table.find(KEYS)
        assert table.statistics()[DAMAGED] == {str(file)}
    assert rows.tolist() == entries["value"].to_pylist()
    assert set(rows.tolist()) == set(range(3000)) - set(lost)


def test_a_replacement_resumes_itself_and_takes_the_old_run_only_on_request(tmp_path):
    save(old := cache_in(tmp_path), range(10))
    complete(old)
    (tmp_path / "manifest.json").touch()
    save(replacement := cache_in(tmp_path), range(10, 20))
    assert found(replacement).keys() == set(range(10, 20))
    assert found(cache_in(tmp_path, [tmp_path])).keys() == set(range(20))
    (mine := tmp_path / "cache" / NAME / "notes.parquet").write_text("the user's")
    complete(replacement)
    assert found(cache_in(tmp_path, [tmp_path])).keys() == set(range(10, 20))
    assert mine.exists()


def test_what_a_lost_try_of_this_run_saved_is_found_and_is_not_called_reused(tmp_path):
    cache, run = cache_in(tmp_path), uuid.uuid4().hex
    save(cache, range(10))
    save(cache, range(10, 30), run=run)
    with opened(cache, run) as table:
        rows, _, is_reused = table.find(KEYS)
    assert (len(rows), sorted(rows[is_reused])) == (30, list(range(10)))


def test_an_entry_that_is_made_anew_replaces_one_that_was_just_copied(tmp_path):
    save(cache_in(tmp_path / "a"), range(7))
    with opened(later := cache_in(tmp_path / "b", reuse=[tmp_path / "a"])) as table:
        table.find(KEYS[:2])
        table.add(KEYS[:1], [[5]])
        table.add(KEYS[:1], [[6]])
    complete(later)
    assert found(cache_in(tmp_path / "c", reuse=[tmp_path / "b"])) == {0: 6, 1: 1}
