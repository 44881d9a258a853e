import errno
import os
import random

import numpy as np
import pyarrow as pa
import pytest

from rollsift.storage.key_ranges import KeyRange, cut
from rollsift.storage.partitions import Partition, Task, divide, tasks_of
from rollsift.storage.paths import StoragePath
from rollsift.storage.shuffle_blocks import ReceiveBuffer, blocks_of, pieces_of, routes_to
from rollsift.storage.spill import Spiller
from tests.readers.reading import set_sizes


def spilled(folder, keys, **values):
    """The whole stream, and its files if there is no folder for them."""
    rows, files = pa.record_batch({"row": range(len(keys)), **values}), []
    spiller = Spiller("stream", folder and StoragePath.of(folder), 8000)
    for start in range(0, len(keys), 100):
        files += spiller.add(rows[start : start + 100], np.array(keys[start : start + 100], "u8"))
    files += spiller.flush()
    return KeyRange.of(spiller.index, "stream"), files


def loaded(partition, key=None):
    return [
        (about, [key_range.load_sorted().to_pylist() for (key_range,) in loads])
        for about, loads in tasks_of(partition, key)
    ]


def through_a_cluster(partitions, files, rng):
    routes, inboxes = routes_to(partitions), [ReceiveBuffer() for _ in partitions]
    pieces = [piece for file in files for piece in pieces_of(file)]
    assert max(len(piece.block.content) for _, piece in pieces) <= 700
    sent = [*enumerate(partitions), *(sent for p in pieces for sent in blocks_of(p, routes))]
    rng.shuffle(sent)
    for number, arrival in sent:
        if partition := inboxes[number].add(arrival):
            yield from loaded(partition)
            inboxes[number].close()


@pytest.mark.parametrize("on_cluster", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_each_task_gets_exactly_its_rows_however_often_they_are_spilled(
    tmp_path, monkeypatch, seed, on_cluster
):
    rng = random.Random(seed)
    set_sizes(monkeypatch, CHUNKS=rng.choice([4, 8, 64]), SPILL=8000, BUCKET=900, SHUFFLE_BLOCK=700)
    choices = [0, 2**64 - 1, *(rng.getrandbits(64) for _ in range(rng.choice([3, 60, 600])))]
    keys = rng.choices(choices, k=700) + [choices[2]] * rng.choice([0, 300])
    keys = sorted(keys) if seed % 4 == 0 else keys
    chats = [[{"content": f"{key} " * 9}] if rng.random() > seed / 900 else None for key in keys]
    whole, files = spilled(None if on_cluster else tmp_path, keys, chat=chats)
    each, count = rng.choice([1, 3]), rng.choice([1, 7, 40])
    ranges = cut([whole], count * each)
    tasks = [Task(n, ranges[n * each : (n + 1) * each]) for n in range(count)]
    partitions = divide(Partition([whole], tasks), last_use=not on_cluster)
    if on_cluster:
        found = list(through_a_cluster(partitions, files, rng))
    else:
        found = [task for part in rng.sample(partitions, len(partitions)) for task in loaded(part)]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    expected = [
        [
            [{"row": r, "chat": chats[r]} for r in order if low <= keys[r] <= high]
            for low, high in ks
        ]
        for _, ks in tasks
    ]
    assert sorted(found, key=lambda task: task[0]) == list(enumerate(expected))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_bytes_that_are_read_grow_as_the_data_does(tmp_path, monkeypatch):
    set_sizes(monkeypatch, CHUNKS=16, SPILL=8000, BUCKET=8000)
    monkeypatch.setattr("rollsift.storage.key_ranges._LEAST_ROW", 0)
    view, read = StoragePath.view, []
    monkeypatch.setattr(StoragePath, "view", lambda *a: read.append(a[2] - a[1]) or view(*a))
    counts = []
    for rows in (2000, 20_000):
        keys = np.random.default_rng(0).integers(0, 2**64, rows, "u8")
        whole, _ = spilled(tmp_path, keys, text=[f"{n:200}" for n in range(rows)])
        parts = divide(Partition.in_buckets([whole], None), last_use=True)
        assert sum(len(rows) for part in parts for _, (rows,) in loaded(part)) == rows
        counts.append(sum(read) / rows)
        read.clear()
    assert counts[1] < 2 * counts[0]  # one more pass, where it would be ten times as much


def test_files_go_while_later_buckets_wait(tmp_path, monkeypatch):
    set_sizes(monkeypatch, SPILL=1 << 20, BUCKET=1 << 16)
    rng, spiller = np.random.default_rng(0), Spiller("s", StoragePath.of(tmp_path), 1 << 20)
    for _ in range(3):
        rows = pa.record_batch({"text": [f"{n:500}" for n in range(2100)]})
        spiller.add(rows, rng.integers(0, 2**64, len(rows), "u8"))
    before = sum(file.stat().st_size for file in tmp_path.iterdir())
    parts = divide(Partition.in_buckets([KeyRange.of(spiller.index, "s")], None), last_use=True)
    for part in parts[: len(parts) // 2]:
        loaded(part)
    assert 0.45 < sum(file.stat().st_size for file in tmp_path.iterdir()) / before < 0.65


@pytest.mark.parametrize(
    "form", [str, str.encode, lambda text: [{"role": "user", "content": text}]]
)
def test_a_prompt_is_stored_once_for_its_responses(tmp_path, form):
    prompts = [form(f"{n // 32:50000}") for n in range(128)]
    rows = pa.record_batch({"prompt": prompts, "response": [f"{n:70}" for n in range(128)]})
    spiller = Spiller("s", StoragePath.of(tmp_path), 1)
    spiller.add(rows, np.arange(128, dtype="u8") // 32)
    assert KeyRange.of(spiller.index, "s").load_sorted() == rows
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < rows.nbytes / 20
    assert len(list(tmp_path.iterdir())) > 1  # so that the first groups' room is given back early


def test_the_prompts_of_groups_are_compressed_since_they_wait_twice(tmp_path):
    prompts = [f"{n // 4} " + "and so on " * 500 for n in range(128)]
    rows = pa.record_batch({"prompt": prompts, "group_id": [str(n // 4) for n in range(128)]})
    spiller = Spiller("s", StoragePath.of(tmp_path), 1)
    spiller.add(rows, np.arange(128, dtype="u8") // 4)
    assert KeyRange.of(spiller.index, "s").load_sorted() == rows
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < sum(map(len, set(prompts))) / 2


def test_a_prompt_that_would_fill_a_chunk_is_not_stored_for_each_rollout(tmp_path):
    distinct = [np.random.default_rng(n).bytes(25_000).hex() for n in range(8)]
    rows = pa.record_batch({"prompt": [p for p in distinct for _ in range(32)]})
    rows = rows.append_column("response", pa.repeat("yes", 256))
    spiller = Spiller("s", StoragePath.of(tmp_path), 1)
    spiller.add(rows, np.arange(256, dtype="u8"))
    assert KeyRange.of(spiller.index, "s").load_sorted() == rows
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 1.5 * sum(map(len, distinct))


def test_zeros_keep_their_signs(tmp_path):
    values = [[0.0] * 20, [-0.0] * 20] * 10
    whole, _ = spilled(tmp_path, [1] * 20, x=values)
    assert repr(whole.load_sorted()["x"].to_pylist()) == repr(values)


def test_rows_under_wrong_keys_are_keyed_again(tmp_path):
    whole, _ = spilled(tmp_path, list(range(300)))
    tasks = [Task(n, [(n, n)]) for n in range(3)]
    (part,) = divide(Partition([whole], [*tasks, Task(3, [(3, 2**64 - 1)])], True), True)
    found = loaded(part, lambda batch: batch["row"].to_numpy().astype("u8") % 3)
    assert [[row["row"] for row in rows] for _, (rows,) in found] == [
        *(list(range(n, 300, 3)) for n in range(3)),
        [],
    ]


def test_rows_that_tie_keep_their_order_when_whole_batches_could_change_places(tmp_path):
    spiller = Spiller("stream", StoragePath.of(tmp_path), 8000)
    spiller.add(pa.record_batch({"row": [0]}), np.array([5], "u8"))
    spiller.add(pa.record_batch({"row": [1, 2]}), np.array([3, 5], "u8"))
    spiller.flush()
    assert KeyRange.of(spiller.index, "stream").load_sorted()["row"].to_pylist() == [1, 0, 2]


def test_rows_can_wait_in_a_store_that_is_not_local(tmp_path):
    keys = np.random.default_rng(0).permutation(2000).tolist()
    whole, _ = spilled(f"memory://{tmp_path.name}", keys, key=keys)
    (some,) = whole.split([(500, 599)])
    assert some.load_sorted()["key"].to_pylist() == list(range(500, 600))
    whole.folder.remove()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_told_with_the_temporary_files_name(tmp_path):
    (tmp_path / "waiting").symlink_to("/dev/full")
    with (
        pytest.raises(OSError, match=r"cannot write .*No space left") as failure,
        (StoragePath.of(tmp_path) / "waiting").sink() as sink,
    ):
        sink.write(b"rows")
    assert failure.value.errno == errno.ENOSPC


def test_files_take_little_more_room_than_their_rows(tmp_path, monkeypatch):
    set_sizes(monkeypatch, SPILL=1 << 21)
    rows = pa.record_batch({name: ["7"] * 100_000 for name in "abc"})
    spiller = Spiller("s", StoragePath.of(tmp_path), 1)
    spiller.add(rows, np.random.default_rng(0).permutation(len(rows)).astype("u8"))
    stored = [file.stat().st_size for file in tmp_path.iterdir()]
    assert len(stored) > 10
    assert sum(stored) < 1.1 * (rows.nbytes + 8 * len(rows))


@pytest.mark.parametrize("length", [2000, 100_000])
def test_a_prompts_copies_take_no_room_however_long_it_is(tmp_path, length):
    distinct = [np.random.default_rng(n).bytes(length // 2).hex() for n in range(4)]
    prompts = [prompt for prompt in distinct for _ in range(16)]
    rows = pa.record_batch({"prompt": prompts, "response": ["yes"] * 64})
    spiller = Spiller("s", StoragePath.of(tmp_path), 1)
    spiller.add(rows, np.arange(64, dtype="u8") // 16)
    assert KeyRange.of(spiller.index, "s").load_sorted() == rows
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2 * 4 * length
