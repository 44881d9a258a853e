import copy
import csv
import gzip
import pickle
import shutil
from collections import Counter
from itertools import chain, groupby, islice

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.readers.ranges import read_range
from rollsift.trainer import PromptDataset, RolloutDataset, dealing, endless, reading
from tests.support import ROOT, SHARED, column, needs_shared, scored, write_jsonl, write_parquet
from tests.trainer.running import run_python

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def numbered(path, count, start=0):
    return write_jsonl(path, [{"prompt": f"p{n}", "n": n} for n in range(start, start + count)])


def numbers(batches):
    return [row["n"] for rows in batches for row in rows]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(sizes, "BLOCK", 700)
    monkeypatch.setattr(sizes, "RANGE", 2000)


@given(
    blocks=st.lists(st.lists(st.integers(1, 3), max_size=9), max_size=6),
    size=st.integers(1, 4),
    ranks=st.integers(1, 4),
    workers=st.integers(1, 3),
)
def test_every_unit_is_dealt_whole_and_once_and_ranks_get_as_many_batches(
    blocks, size, ranks, workers
):
    stream, count = [], 0
    for block in blocks:
        names = np.repeat(np.arange(count, count + len(block)), block)
        stream.append(dealing.Units(pa.table({"n": names}), np.array(block, np.int64)))
        count += len(block)

    def dealt(rank):
        infos = (dealing.WorkerInfo(rank, ranks, worker, workers) for worker in range(workers))
        batches = chain(
            *(dealing.Dealer(size, 1, s, "group", s.worker).deal(stream) for s in infos)
        )
        return [Counter(batch["n"].to_pylist()) for batch in batches]

    if count < ranks:
        with pytest.raises(UserError, match=f"{ranks} ranks and only {count} group"):
            dealt(0)
        return
    shares = [dealt(rank) for rank in range(ranks)]
    found = sorted(unit for share in shares for batch in share for unit in batch.items())
    assert found == list(enumerate(chain(*blocks)))
    assert len({len(share) for share in shares}) == 1
    for share in shares:
        assert all(1 <= len(batch) <= max(size, 2) for batch in share)
        assert sum(len(batch) != size for batch in share) <= min(size, 2)


def test_a_guessed_encoding_is_a_warning_at_the_callers_line(tmp_path):
    path = tmp_path / "old.csv"
    path.write_bytes("caption\na café by the sea\n".encode("cp1252"))
    with pytest.warns(UserWarning, match="old.csv: not UTF-8, so read as Windows-1252") as caught:
        dataset = PromptDataset(path, batch_size=1)
    assert [warning.filename for warning in caught] == [__file__]
    assert list(dataset) == [[{"prompt": "a café by the sea"}]]


def test_bounds_apply_and_every_row_is_counted(tmp_path):
    path = tmp_path / "koala.csv"
    path.write_text(
        'videoID,caption,clarity_score\n007," a, b\nc ",0.9\n2,low,0.1\n3,odd,nan\n4, ,1\n5,x\n'
    )
    dataset = PromptDataset(path, batch_size=4, min_clarity=0.9)
    with pytest.warns(UserWarning, match=r"koala.csv: 2 fields where the header has 3"):
        assert list(dataset) == [[{"videoID": "007", "prompt": "a, b\nc", "clarity_score": "0.9"}]]
    lost = ("malformed_row", "empty_prompt", "bad_score", "score_out_of_range")
    assert dataset.counts == {"read": 5, "kept": 1, "rejected": dict.fromkeys(lost, 1)}


@pytest.mark.parametrize("forever", [False, True])
def test_bounds_that_keep_nothing_are_an_error_and_no_endless_wait(tmp_path, forever):
    source = numbered(tmp_path / "p.jsonl", 3)
    with pytest.raises(UserError, match=r"p.jsonl. Rejected: 3 score_out_of_range"):
        next(iter(PromptDataset(source, batch_size=1, min={"n": 5}, endless=forever)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "prompts, at least 1, not 0"),
        ({"batch_size": 8 / 2}, "whole number"),
        ({"rank": 0}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "no rank 2 among 2"),
        ({"min_clarity": 1}, "no clarity column"),
    ],
)
def test_a_bad_argument_is_refused_at_once(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        PromptDataset(numbered(tmp_path / "p.jsonl", 3), **{"batch_size": 1} | arguments)


def test_the_order_follows_the_seed_and_the_epoch(tmp_path):
    source = numbered(tmp_path / "p.jsonl", 50)

    def order(seed, epoch):
        dataset = PromptDataset(source, batch_size=7, shuffle=True, seed=seed, shuffle_buffer=20)
        dataset.set_epoch(epoch)
        return tuple(numbers(dataset))

    orders = {order(1, 0), order(1, 0), order(1, 1), order(-1, 0)}
    assert len(orders) == 3
    assert all(sorted(each) == list(range(50)) != list(each) for each in orders)


def test_files_are_shuffled_even_without_a_buffer(tmp_path):
    for number in range(8):
        numbered(tmp_path / f"{number}.jsonl", 2, 2 * number)
    assert numbers(PromptDataset(tmp_path, batch_size=3)) == list(range(16))
    found = numbers(PromptDataset(tmp_path, batch_size=3, shuffle=True, shuffle_buffer=0))
    assert sorted(found) == list(range(16)) != found
    assert found[1::2] == [n + 1 for n in found[::2]]


def test_an_endless_dataset_has_full_batches_and_each_row_once_in_each_epoch(tmp_path):
    dataset = PromptDataset(
        numbered(tmp_path / "p.jsonl", 10), batch_size=3, shuffle=True, endless=True
    )
    found = numbers(islice(dataset, 10))
    epochs = {tuple(found[start : start + 10]) for start in (0, 10, 20)}
    assert [sorted(epoch) for epoch in epochs] == [list(range(10))] * 3


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("cores", [1, 3])
def test_files_are_read_in_order_and_only_a_little_ahead(tmp_path, monkeypatch, cores):
    for number in range(4):
        path = numbered(tmp_path / f"{number}.jsonl", 300, 300 * number)
        if number != 2:  # a compressed file cannot be cut into ranges
            path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
    read = []

    def watched(part):
        for outcome in read_range(part):
            read.append(outcome.accounts.read.total())
            yield outcome

    monkeypatch.setattr(reading, "read_range", watched)
    monkeypatch.setattr(reading.machine, "cores", lambda: cores)
    given = []
    for rows in PromptDataset(tmp_path, batch_size=10):
        given += column(rows, "n")
        assert sum(read) - len(given) < 120 * cores
    assert given == list(range(1200))


@pytest.mark.usefixtures("small_pieces")
def test_a_column_may_appear_late_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "SAMPLE", 200)
    rows = [{"prompt": "p", "n": n} | ({"late": [n]} if n > 150 else {}) for n in range(200)]
    dataset = PromptDataset(write_jsonl(tmp_path / "p.jsonl", rows), batch_size=7, shuffle=True)
    found = {row["n"]: row.get("late") for batch in dataset for row in batch}
    assert found == {row["n"]: row.get("late") for row in rows}


@pytest.mark.usefixtures("small_pieces")
def test_workers_that_stay_give_the_same_batches_as_none_in_every_epoch(tmp_path):
    dataset = PromptDataset(numbered(tmp_path / "p.jsonl", 101), batch_size=4, shuffle=True)
    expected = list(islice(endless(dataset), 52))
    assert expected[:26] != expected[26:]
    copied = pickle.loads(pickle.dumps(copy.deepcopy(dataset)))
    loader = DataLoader(copied, batch_size=None, num_workers=3, persistent_workers=True)
    assert list(islice(endless(loader), 52)) == expected


def test_rows_read_in_workers_are_counted_once(tmp_path):
    dataset = PromptDataset(numbered(tmp_path / "p.jsonl", 9), batch_size=2, max={"n": 6})
    assert numbers(DataLoader(dataset, batch_size=None, num_workers=2)) == list(range(7))
    assert dataset.counts == {"read": 9, "kept": 7, "rejected": {"score_out_of_range": 2}}


def test_any_loader_can_be_endless_and_its_sampler_learns_the_epoch():
    sampler = DistributedSampler(range(8), num_replicas=1, rank=0)
    first, second = islice(endless(DataLoader(range(8), 8, sampler=sampler), first_epoch=4), 2)
    assert sampler.epoch == 5
    assert first.tolist() != second.tolist()


def test_a_spent_iterator_cannot_be_endless():
    with pytest.raises(UserError, match="nothing in epoch 1"):
        list(endless(iter([1, 2])))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_an_output_comes_in_whole_groups_wherever_it_is_cut(rollsift, tmp_path, form, request):
    groups = {f"g{n}_": list(range(2 + n * 7 % 11)) for n in range(21)}
    source = write_jsonl(tmp_path / "r.jsonl", scored(**groups))
    flags = ("--k", "all", "--num_shards", 2, "--output_format", form)
    run = rollsift("run", "--rollouts", source, *flags)
    request.getfixturevalue("small_pieces")
    how = {"groups_per_batch": 3, "shuffle": True, "shuffle_buffer": 4, "world_size": 2}
    shares = [list(RolloutDataset(run.folder, rank=rank, **how)) for rank in range(2)]
    assert list(map(len, shares)) == [4, 4]
    found = [
        (prompt, column(rows, "reward"))
        for batch in chain(*shares)
        for prompt, rows in groupby(batch, lambda row: row["prompt"])
    ]
    assert sorted(found) == sorted(groups.items())
    by_id = {row["rollout_id"]: row for batch in chain(*shares) for row in batch}
    assert by_id == {row["rollout_id"]: row for row in run.data}


@pytest.mark.slow
def test_an_output_of_prompts_is_a_source(rollsift):
    run = rollsift("prompts", "--prompts", ROOT / "examples/koala", "--min_aesthetic", 4.5)
    assert list(chain(*PromptDataset(run.folder, batch_size=3))) == run.data != []


def test_raw_rollouts_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"r.parquet has no column group_id.*rollsift run"):
        RolloutDataset(write_parquet(tmp_path / "r.parquet", scored(a=[1, 0])), groups_per_batch=1)


def test_a_damaged_output_is_an_error_and_not_a_smaller_group(tmp_path):
    row = {"prompt": "p", "response": "r", "group_id": "g", "reward": 1, "advantage": 1}
    path = write_jsonl(tmp_path / "r.jsonl", [row] * 3)
    path.write_text(path.read_text()[:-9])
    with pytest.raises(UserError, match=r"r.jsonl has a row .*malformed_row"):
        list(RolloutDataset(path, groups_per_batch=1))


@needs_shared
def test_real_captions_are_those_that_the_csv_module_keeps():
    path = SHARED / "data/captions/openvid.csv"
    with path.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if float(row["aesthetic score"]) >= 6.5]
    found = list(chain(*PromptDataset(path, batch_size=8, min_aesthetic=6.5)))
    assert column(found, "prompt") == [row["text"].strip() for row in rows]
    assert 0 < len(rows) < 100


@pytest.mark.slow
def test_nothing_imports_beam_and_scoring_does_not_import_torch():
    program = """import sys
from rollsift.trainer import ScoringPool
assert "torch" not in sys.modules
from rollsift.trainer import *
assert list(PromptDataset("examples/koala", batch_size=2))
assert "apache_beam" not in sys.modules"""
    run_python("-c", program)


@pytest.mark.slow
def test_a_runs_test_set_is_yielded_only_when_it_is_asked_for(run, rollsift, tmp_path):
    rows = [{"prompt": f"p{n // 2}", "response": "r", "score": n, "n": n} for n in range(16)]
    rollouts = run(rows, "--test_size", 3)
    own = write_jsonl(tmp_path / "p.jsonl", [row | {"split": "test"} for row in rows[::2]])
    prompts = rollsift("prompts", "--prompts", own, "--test_size", 3)
    for side, count in (("train", 5), ("test", 3)):
        asked = {"split": side} if side == "test" else {}
        groups = RolloutDataset(rollouts.folder, groups_per_batch=1, **asked)
        assert [column(group, "split") for group in groups] == [[side] * 2] * count
        dataset = PromptDataset(prompts.folder, batch_size=8, **asked)
        assert column(*dataset, "split") == [side] * count
        assert dataset.counts == {"read": 8, "kept": count, "rejected": {"filtered_out": 8 - count}}
    assert len(numbers(PromptDataset(own, batch_size=8))) == 8  # a user's column is only data
    with pytest.raises(UserError, match=r"p\.jsonl has no test set"):
        PromptDataset(own, batch_size=8, split="test")
    with pytest.raises(UserError, match="split is 'train' or 'test', not 'val'"):
        PromptDataset(prompts.folder, batch_size=8, split="val")


@pytest.mark.slow
def test_an_export_gives_the_side_that_is_asked_for_once(run, tmp_path):
    rows = [{"prompt": f"#p{n // 2}", "response": f"r{n}", "score": n % 2} for n in range(16)]
    made = run(rows, "--test_size", 3, "--export", "flow_grpo,verl,sft,dpo")
    copy = shutil.copytree(made.folder / "export", tmp_path / "copy")

    def prompts(source, **how):
        found = chain.from_iterable(PromptDataset(source, batch_size=2, **how))
        return sorted(p if isinstance(p, str) else p[0]["content"] for p in column(found, "prompt"))

    sides = {
        s: sorted({r["prompt"] for r in made.data if r["split"] == s}) for s in ("train", "test")
    }
    for source in (*(made.folder / "export").iterdir(), *copy.iterdir(), copy / "verl/*/*"):
        assert prompts(source) == sides["train"]
        assert prompts(source, split="test") == sides["test"]
    assert prompts(copy / "verl/test") == prompts(copy / "verl/test", split="test") == sides["test"]
    with pytest.raises(UserError, match="has no test set"):
        prompts(copy / "verl/train", split="test")
