"""A plan is pickled as a job's graph is, and used after the user's files are gone."""

import pickle
import shutil
import sys
import tempfile

import pyarrow as pa
import pytest

from rollsift.errors import UserError
from rollsift.readers.external_batches import take_in
from rollsift.rewards.function import shipping
from rollsift.rewards.plan import ScorePlan
from rollsift.rewards.programs.grader import check_sandbox
from rollsift.rewards.scoring import Scorer
from rollsift.run_state import RunState
from rollsift.transforms import ScoreSettings
from tests.support import column, write_reward


@pytest.fixture
def code(tmp_path, monkeypatch):
    def write(files):
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_reward(folder, source, name)
        return folder

    folder = tmp_path / "code"
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return write


def sent(spec, have=lambda path: False):
    plan = ScorePlan(ScoreSettings(reward=spec), "cpu")
    plan.send_away(have)
    return pickle.loads(pickle.dumps(plan))


def batch_of(*responses):
    rows = [{"group_id": "g", "response": text, "test": "assert 1"} for text in responses]
    return take_in(pa.RecordBatch.from_pylist(rows), None, ["group_id"]).kept


def score(plan, *responses):
    scorer = Scorer(plan, RunState())
    (outcome,) = [*scorer.add(batch_of(*responses)), *scorer.flush()]
    details = [text for batch in outcome.rejected for text in batch["detail"].to_pylist()]
    return column(outcome.kept.to_pylist(), "reward"), details


def test_a_file_travels_with_its_neighbours_and_data_and_keeps_its_name(code, tmp_path):
    folder = code(
        {
            "math.py": """
                import math, pathlib, early
                def f(solution_str):
                    from late.inner import two
                    bonus = int((pathlib.Path(__file__).parent / "tables/bonus.txt").read_text())
                    return math.floor(early.number(solution_str)) * two + bonus
            """,
            "early.py": "def number(text):\n    return float(text)",
            "late/inner.py": "from latest import two",
            "latest.py": "two = 2",
            "tables/bonus.txt": "100",
        }
    )
    plan = sent(f"{folder}/math.py:f")
    shutil.rmtree(folder)
    rewards, (detail,) = score(plan, "3.5", "no")
    assert rewards == [106]
    assert detail.endswith(f"({folder}/early.py, line 2)")
    assert str(folder / "early.py") in plan.code()
    assert list((tmp_path / "temp").iterdir()) == []


@pytest.mark.parametrize("spec", ["lab.graders.digits:f", "lab/graders/digits.py:f"])
def test_a_package_travels_whole(code, monkeypatch, spec):
    source = """
        import importlib
        from ..scale import TEN
        def f(solution_str):
            return TEN * importlib.import_module("lab.tasks." + solution_str).WORTH
    """
    packages = {f"lab/{name}__init__.py": "" for name in ("", "graders/", "tasks/")}
    modules = {"lab/scale.py": "TEN = 10", "lab/tasks/easy.py": "WORTH = 3"}
    folder = code({**packages, **modules, "lab/graders/digits.py": source})
    with monkeypatch.context() as here:
        here.chdir(folder)
        plan = sent(spec)
    shutil.rmtree(folder)
    assert score(plan, "easy") == ([30], [])


def test_a_workers_own_module_of_the_same_name_is_not_used(code, tmp_path, monkeypatch):
    folder = code({"mine.py": "def f(solution_str): return 2"})
    with monkeypatch.context() as here:
        here.setattr(sys, "path", [*sys.path, str(folder)])
        plan = sent("mine:f")
    write_reward(tmp_path, "def f(solution_str): return 1", "mine.py")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}")
    assert score(plan, "a") == ([2], [])


def test_code_that_the_workers_have_is_used_in_place(code):
    source = f"def f(solution_str): return __file__ == {str(code({}) / 'r.py')!r}"
    plan = sent(f"{code({'r.py': source})}/r.py:f", have=lambda path: True)
    assert score(plan, "a") == ([1], [])


def test_nothing_hidden_unnamed_large_or_outside_is_sent(code):
    source = "import json\nNAMES = '.env', '../outside', 'large', 'small', '/etc/passwd', '\\0'"
    others = {"in/.env": "", "outside": "", "in/unnamed.py": "", "in/large": "x" * 2**21}
    folder = code({"in/r.py": source, "in/small": "", **others}) / "in"
    block = shipping.pack([f"{folder}/r.py"], {}, sys.path)
    assert list(block.files) == [f"{folder}/r.py", f"{folder}/small"]


def test_too_much_code_is_refused(code):
    folder = code({"r.py": "import vast", "vast.py": "#" * 2**24})
    with pytest.raises(UserError, match=r"over 16 MB at .*vast.py.*Install its package"):
        shipping.pack([f"{folder}/r.py"], {}, [])


def test_the_sandbox_is_asked_of_the_workers_and_not_of_the_launcher(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("rollsift.rewards.programs.reward._check_sandbox", check_sandbox)
    plan = sent("code")
    assert [reward.name for reward in plan.rewards(batch_of("x = 1")[:0])] == ["code"]
    with pytest.raises(UserError, match="Install it on every worker"):
        plan.rewards(batch_of("x = 1"))
