import io
import json
import pickle
import shutil
from collections import Counter
from functools import partial
from itertools import chain, islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.readers.ranges import read_range
from rollsift.trainer import PromptDataset, RolloutDataset, endless, reading
from tests.support import column, write_jsonl

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:'set_vital' is deprecated"),
]


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Two files of several ranges, with 23 groups that cross the ranges' ends."""
    monkeypatch.setattr(sizes, "BLOCK", 400)
    monkeypatch.setattr(sizes, "RANGE", 900)
    groups = [group for group in range(23) for _ in range(1 + group * 3 % 5)]
    scored = {"response": "r", "reward": 1, "advantage": 1}
    rows = [
        {"prompt": f"p{group}", "group_id": f"g{group}", "n": n, "odd": n % 7} | scored
        for n, group in enumerate(groups)
    ]
    (folder := tmp_path / "rows").mkdir()
    write_jsonl(folder / "a.jsonl", rows[: groups.index(14)])
    write_jsonl(folder / "b.jsonl", rows[groups.index(14) :])
    return folder


def saved(state):
    file = io.BytesIO()
    torch.save(pickle.loads(pickle.dumps(state)), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n % 4 == 3)) for n in range(12)]
)
def test_any_ranks_state_after_any_batch_resumes_with_the_same_batches(source, seed):
    rng = np.random.default_rng(seed)
    ranks, size = map(int, rng.integers(1, [4, 6]))
    how = {"world_size": ranks, "shuffle": seed % 3 > 0, "endless": seed % 4 == 3}
    how["shuffle_buffer"] = int(rng.choice([0, 3, 8, 100]))
    make = partial(RolloutDataset, source, groups_per_batch=size, **how)
    if seed >= 6:
        repeats = ranks if seed % 2 else 1
        make = partial(
            PromptDataset, source, batch_size=size + 3, repeats=repeats, min={"odd": 1}, **how
        )
    whole, other, resumed = make(rank=0), make(rank=ranks - 1), make(rank=0)
    for dataset in (whole, other):
        dataset.set_epoch(2)
    length = 25 if how["endless"] else 100
    expected = list(islice(whole, length))
    states = [other.state_dict(), *(other.state_dict() for _ in islice(other, length))]
    for done, state in enumerate(states):
        resumed.load_state_dict(json.loads(json.dumps(state)))
        found = list(islice(resumed, min(1, length - done)))
        resumed.load_state_dict(resumed.state_dict())  # a resumed job is stopped in its turn
        assert found + list(islice(resumed, length - done - len(found))) == expected[done:]
    if seed >= 6 and not how["endless"]:
        assert resumed.counts == whole.counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "how"),
    [
        (partial(PromptDataset, batch_size=8, repeats=2), {}),
        (partial(PromptDataset, batch_size=4), {"num_workers": 2}),
        pytest.param(
            partial(RolloutDataset, groups_per_batch=2),
            {"num_workers": 3, "persistent_workers": True},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_stateful_loader_resumes_within_an_epoch_and_at_its_end(source, make, how):
    def train(first, state=None):
        dataset = make(source, shuffle=True, shuffle_buffer=5, rank=1, world_size=2)
        loader = StatefulDataLoader(dataset, batch_size=None, **how)
        loader.load_state_dict(state or {})
        batches, states = [], {}
        for epoch in range(first, 3):
            dataset.set_epoch(epoch)
            for rows in loader:
                batches.append(rows)
                states[len(batches)] = saved(loader.state_dict())
            states["after", epoch] = saved(loader.state_dict())
        return batches, states

    expected, states = train(1)
    last = len(expected) // 2
    assert expected[:last] != expected[last:]
    for epoch, done in [(1, 1), (1, last - 1), (1, last), (2, last), (2, last + 2)]:
        assert train(epoch, states[done])[0] == expected[done:]
    assert train(2, states["after", 1])[0] == expected[last:]


@pytest.mark.slow
def test_an_endless_dataset_resumes_in_spawned_workers(source):
    def loader(**how):
        dataset = PromptDataset(source, batch_size=16, shuffle=True, endless=True)
        return StatefulDataLoader(dataset, batch_size=None, num_workers=2, **how)

    first, second = loader(), loader(multiprocessing_context="spawn")
    batches = iter(first)
    list(islice(batches, 11))
    second.load_state_dict(saved(first.state_dict()))
    assert list(islice(second, 8)) == list(islice(batches, 8))


def test_a_datasets_own_state_holds_for_one_pass_of_a_plain_loader(source):
    dataset = PromptDataset(source, batch_size=8)
    expected = list(dataset)
    list(islice(dataset, 3))
    dataset.load_state_dict(dataset.state_dict())
    loader = DataLoader(dataset, batch_size=None, num_workers=2)
    assert (list(loader), list(loader)) == (expected[3:], expected)
    with pytest.raises(UserError, match="Use torchdata's StatefulDataLoader"):
        dataset.state_dict()


def test_an_endless_loader_goes_on_from_an_epochs_end(source):
    dataset = PromptDataset(source, batch_size=100)
    expected = list(dataset)
    dataset.load_state_dict(dataset.state_dict())
    assert list(islice(endless(dataset), 1)) == expected


@pytest.mark.parametrize(
    "make", [partial(PromptDataset, batch_size=1), partial(RolloutDataset, groups_per_batch=1)]
)
def test_resuming_reads_no_earlier_range(source, monkeypatch, make):
    dataset, read = make(source, shuffle=True, shuffle_buffer=2), []
    monkeypatch.setattr(reading, "read_range", lambda part: read.append(part) or read_range(part))
    states = [dataset.state_dict() for _ in dataset]
    assert len(read) >= 7
    read.clear()
    dataset.load_state_dict(states[-2])
    assert len(list(dataset)) == 1
    assert len(read) <= 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 2}, "prompts per batch was 4 and is 2"),
        ({"seed": 1}, "seed was 42 and is 1"),
        ({"shuffle": False}, "shuffle was true and is false"),
        ({"repeats": 2}, "repeats was 1 and is 2"),
        ({"rank": 0, "world_size": 2}, "world_size was 1 and is 2"),
        ({"min": {"n": 3}}, 'min was None and is {"n": 3'),
    ],
)
def test_a_state_of_other_settings_is_refused(source, change, message):
    make = partial(PromptDataset, source, batch_size=4, shuffle=True)
    with pytest.raises(UserError, match=message):
        make(**change).load_state_dict(make().state_dict())


def test_a_state_follows_copied_files_and_not_changed_ones(source, tmp_path):
    state = PromptDataset(source, batch_size=4).state_dict()
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy)
    PromptDataset(copy, batch_size=4).load_state_dict(state)
    (copy / "b.jsonl").write_text((copy / "b.jsonl").read_text().replace("p20", "q20"))
    loader = StatefulDataLoader(dataset := PromptDataset(copy, batch_size=4), batch_size=None)
    with pytest.raises(UserError, match="other data or settings: files was 2 of"):
        dataset.load_state_dict(state)
    with pytest.raises(UserError, match="A loader's state goes to the loader"):
        dataset.load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("size", "ranks", "repeats"), [(6, 1, 3), (2, 3, 2), (3, 8, 24), (1, 4, 2), (4, 4, 4)]
)
def test_a_step_holds_all_the_copies_of_its_prompts_over_the_ranks(source, size, ranks, repeats):
    how = {"batch_size": size, "repeats": repeats, "world_size": ranks, "shuffle": True}
    shares = [PromptDataset(source, rank=rank, **how) for rank in range(ranks)]
    steps = [[column(rows, "n") for rows in step] for step in zip(*shares, strict=True)]
    copies = [Counter(chain(*step)) for step in steps]
    every = range(shares[0].counts["kept"])
    assert sorted(chain(*(step.items() for step in copies))) == [(n, repeats) for n in every]
    assert {len(batch) for step in steps[:-2] for batch in step} == {size}
    assert all(1 <= len(batch) <= max(size, 2) for step in steps for batch in step)
    assert sum(steps[0][0][0] in batch for batch in steps[0]) == min(repeats, ranks)


@pytest.mark.parametrize(("repeats", "message"), [(0, "at least 1"), (3, "must divide.*4 x 1")])
def test_repeats_that_do_not_fit_a_step_are_refused(source, repeats, message):
    with pytest.raises(UserError, match=message):
        iter(PromptDataset(source, batch_size=4, repeats=repeats))
