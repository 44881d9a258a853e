"""Scores of two versions of a reward's code are never mixed."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest

from rollsift.data import columns
from rollsift.errors import RunError
from rollsift.readers.external_batches import take_in
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.transforms import ScoreSettings
from tests.support import write_reward


def batch_of(responses):
    groups = [f"g{n // 4}" for n in range(len(responses))]
    batch = pa.record_batch({"group_id": groups, "response": responses})
    batch = take_in(batch, None, ["group_id"]).kept
    return columns.put(batch, columns.POSITION, np.arange(len(responses), dtype=np.uint64))


def write_package(folder, statement):
    (folder / "graders").mkdir()
    for name in ("__init__", "unused"):
        (folder / "graders" / f"{name}.py").write_text("")
    (folder / "graders/first.py").write_text("def get():\n    from . import late\n    return late")
    (folder / "graders/late.py").write_text("VALUE = 1")
    source = f"def f(response): {statement}; return late.VALUE"
    return f"{write_reward(folder, source)}:f"


@pytest.mark.parametrize(
    "statement",
    [
        "from graders import late",
        "import graders.late as late",
        "from graders.first import get; late = get()",
        "import importlib; late = importlib.import_module('graders.' + 'late')",
    ],
)
def test_code_that_is_imported_late_is_part_of_the_version(tmp_path, statement):
    plan = ScorePlan(ScoreSettings(reward=write_package(tmp_path, statement)), "cpu")
    assert str(tmp_path / "graders/late.py") in plan.code()
    assert (str(tmp_path / "graders/unused.py") in plan.code()) == ("importlib" in statement)


def test_code_that_changes_during_a_run_ends_it(tmp_path):
    spec = write_package(tmp_path, "from graders import late")
    plan = ScorePlan(ScoreSettings(reward=spec, num_processes=1), "cpu")
    (tmp_path / "graders/late.py").write_text("VALUE = 20")
    with (
        contextlib.closing(Scorer(plan, RunState())) as scorer,
        pytest.raises(RunError, match=r"late\.py has changed since the scoring began"),
    ):
        list(scorer.add(batch_of(["a"]))) + list(scorer.flush())
