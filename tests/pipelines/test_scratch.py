import os

import pytest

from rollsift.output.folder import OutputFolder
from rollsift.pipelines.launch import scratch
from rollsift.storage.paths import StoragePath
from tests.support import scored


@pytest.fixture
def folders(monkeypatch):
    """Those in which rows have waited."""
    seen, sink = set(), StoragePath.sink
    monkeypatch.setattr(StoragePath, "sink", lambda f: seen.add(os.path.dirname(f.path)) or sink(f))
    return seen


def test_rows_wait_in_the_temp_dir_and_what_a_killed_run_left_goes(run, tmp_path, folders):
    temp, output = tmp_path / "fast/disk", tmp_path / "out"
    killed = scratch(OutputFolder(output), str(temp), on_cluster=False)
    of_another = scratch(OutputFolder(tmp_path / "other"), str(temp), on_cluster=False)
    killed.__enter__()
    with of_another as theirs:
        run(scored(a=[0, 1]), "--temp_dir", temp, "--global_std", "--export=dpo", output=output)
        assert [folder.name for folder in temp.iterdir()] == [theirs.name]
    (used,) = folders
    assert used.startswith(f"{temp}/")


@pytest.mark.parametrize(
    ("place", "why"), [("memory://t", "a folder on this machine"), ("r.jsonl", "cannot be written")]
)
def test_a_temp_dir_that_cannot_serve_is_refused(run, tmp_path, monkeypatch, place, why):
    monkeypatch.chdir(tmp_path)
    assert why in run(scored(a=[0, 1]), "--temp_dir", place, status=2).err
