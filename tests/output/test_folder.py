import itertools
import json

import pytest

from rollsift.errors import RunError, UserError
from rollsift.output.folder import OutputFolder
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

OLD = ["data/rollsift-00000.parquet", "data/rollsift-00001.parquet"]
OLD += ["export/sft/rollsift-00000.parquet", "export/dpo/rollsift-00000.parquet"]
NEW = [OLD[0], OLD[2], "export/kto/rollsift-00000.parquet"]
MINE = ["export/sft/mine.parquet", "export/sft_copy/rollsift-00000.parquet", "export/notes.txt"]
HEAD = '<!doctype html><meta name="generator" content="rollsift">'


def manifest_of(run):
    return {"format_version": 1, "rollouts": run, "shards": []}


def staged(root, run, paths):
    """Returns the commit, and the files that it should leave."""
    folder = OutputFolder(root)
    for path in paths:
        with (folder.work / path).create() as file:
            file.write(run.encode())
    expected = dict.fromkeys(paths, run) | {"report.html": HEAD + run}
    expected["manifest.json"] = json.dumps(manifest_of(run), indent=2) + "\n"
    return lambda: folder.commit(paths, manifest_of(run), {"report.html": HEAD + run}), expected


def put(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("mine")
    return dict.fromkeys(paths, "mine")


def files(root):
    return {
        str(file.relative_to(root)): file.read_text() for file in root.rglob("*") if file.is_file()
    }


class Killed(Exception):
    pass


def test_a_commit_can_be_repeated_from_any_point(tmp_path, monkeypatch):
    steps_left = [-1]

    def counted(step):
        def run(*arguments):
            steps_left[0] -= 1
            if steps_left[0] == 0:
                raise Killed
            return step(*arguments)

        return run

    for name in ("create", "remove", "move_to"):
        monkeypatch.setattr(StoragePath, name, counted(getattr(StoragePath, name)))
    for point in itertools.count(1):
        root = tmp_path / str(point)
        first, old = staged(root, "old", OLD)
        first()
        mine = put(root, *MINE)
        commit, new = staged(root, "new", NEW)
        steps_left[0] = point
        try:
            commit()
            break
        except Killed:
            visible = {path: text for path, text in files(root).items() if path[0] != "_"}
            assert "manifest.json" not in visible or visible in (old | mine, new | mine)
        commit()
        assert files(root) == new | mine
        assert not (root / "export/dpo").exists()
    assert point > 10


def test_a_repeat_after_the_end_leaves_the_run_complete_throughout(tmp_path, monkeypatch):
    commit, expected = staged(tmp_path, "new", NEW)
    commit()
    monkeypatch.setattr(StoragePath, "move_to", None)
    commit()
    assert files(tmp_path) == expected
    assert not (tmp_path / "_tmp").exists()


def test_a_lost_file_is_not_made_up_for_by_the_old_runs(tmp_path):
    first, old = staged(tmp_path, "old", OLD)
    first()
    commit, _ = staged(tmp_path, "new", OLD[:1])
    next(tmp_path.glob("_tmp/*/data/*")).unlink()
    with pytest.raises(RunError, match="is gone"):
        commit()
    assert files(tmp_path) == old


@pytest.mark.parametrize("path", ["report.html", "report.html/index.html"])
def test_a_users_own_report_stays(tmp_path, path):
    commit, expected = staged(tmp_path, "new", NEW)
    mine = put(tmp_path, path)
    commit()
    del expected["report.html"]
    assert files(tmp_path) == expected | mine
    assert read_manifest(StoragePath.of(tmp_path)) == manifest_of("new")


def test_an_export_is_part_of_the_output(tmp_path):
    with pytest.raises(UserError, match="is a source"):
        OutputFolder(tmp_path).check_not_a_source([StoragePath.of(tmp_path / "export/sft")])


def test_a_file_named_export_is_in_the_way_of_exports_alone(tmp_path):
    mine = put(tmp_path, "export")
    commit, expected = staged(tmp_path, "new", OLD[:1])
    OutputFolder(tmp_path).check_writable(overwrite=False)
    commit()
    assert files(tmp_path) == expected | mine
    with pytest.raises(UserError, match="export is a file"):
        OutputFolder(tmp_path).check_exportable("sft")
