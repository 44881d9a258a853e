import json
import os
import subprocess
import sys
from itertools import chain

import pytest
from torch.utils.data import DataLoader

from rollsift.pipelines.cli import main
from rollsift.trainer import PromptDataset
from tests.pipelines.test_object_store import store  # noqa: F401
from tests.support import ROOT, column, scored, write_jsonl

pytestmark = pytest.mark.slow
# One more than two full steps, so a plain split would give one rank a batch more.
ONE = [f"one {n}" for n in range(17)]
GROUPS = {name: list(range(size)) for name, size in zip("abcde", (2, 9, 3, 4, 2), strict=True)}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for name, lines in {
        "one": [f"{prompt},1" for prompt in ONE],
        "poor": ["poor,1", *["blurred,0"] * 40],
        "none": ["blurred,0"],
    }.items():
        (folder / f"{name}.csv").write_text("\n".join(["caption,clarity_score", *lines]))
    source = write_jsonl(folder / "r.jsonl", scored(**GROUPS))
    assert main(["run", f"--rollouts={source}", "--k=all", f"--output={folder / 'out'}"]) == 0
    loopback = "lo" if sys.platform == "linux" else "lo0"
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.trainer.one_rank", folder, str(rank)],
            cwd=ROOT,
            env=os.environ | {"GLOO_SOCKET_IFNAME": loopback},
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    try:
        printed = [process.communicate(timeout=400)[0] for process in started]
    finally:
        for process in started:
            process.kill()
    assert [process.returncode for process in started] == [0, 0]
    return [json.loads(text.splitlines()[-1]) for text in printed]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("one file", ONE),
        ("spawned", ONE),
        ("lopsided", [*ONE, "poor"]),
        ("groups", column(scored(**GROUPS), "response")),
    ],
)
def test_every_row_reaches_one_rank_in_each_epoch_and_none_waits(ranks, case, expected):
    for first, second in zip(ranks[0][case], ranks[1][case], strict=True):
        assert len(first) == len(second)
        assert all(first + second)
        assert sorted(chain(*first, *second)) == sorted(expected)
    assert ranks[0][case][0] != ranks[0][case][1]


def test_no_group_is_shared_between_batches(ranks):
    batches = [batch for rank in ranks for batch in rank["groups"][0]]
    assert sorted(name for batch in batches for name in {r[0] for r in batch}) == list(GROUPS)


def test_fewer_rows_than_ranks_is_an_error_on_every_rank(ranks):
    assert ["2 ranks and only 1 prompt," in rank["too few"] for rank in ranks] == [True, True]


def test_forked_workers_read_from_an_object_store(store):  # noqa: F811
    store.fs.pipe(f"{store.bucket}/p.txt", "\n".join(ONE).encode())
    dataset = PromptDataset(f"{store.bucket}/p.txt", batch_size=4)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, timeout=60)
    assert column(chain(*loader), "prompt") == ONE
