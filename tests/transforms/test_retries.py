"""A cluster may run any bundle again, and counts only the last try."""

import copy

import pytest

from rollsift.output.folder import OutputFolder
from rollsift.storage.paths import StoragePath
from rollsift.transforms.engine import step
from tests.support import ROOT, scored, write_jsonl
from tests.transforms.test_repartition import as_a_cluster


def seen(run):
    accounts = [run.manifest[key] for key in ("rollouts", "prompts", "reward")]
    return run.data, run.rejects, run.groups, run.scores, accounts


@pytest.mark.slow
def test_a_run_whose_every_step_is_tried_twice_gives_the_same_output(rollsift, monkeypatch):
    monkeypatch.chdir(ROOT)
    job = ("run", "--config=examples/job.yaml", "--timeout=0.5", "--global_std")
    job += ("--target_groups=3", "--num_shards=2")
    once, tries = rollsift(*job), []
    as_a_cluster(monkeypatch, is_flink=False)  # the local runner tries nothing again

    class Twice:
        def __init__(self, make_step):
            self.lost, self.counted = make_step(), make_step()

        def add(self, element):
            tries.append(list(self.lost.add(copy.deepcopy(element))))
            return self.counted.add(element)

        def flush(self):
            tries.append(list(self.lost.flush()))
            return self.counted.flush()

        def close(self):
            self.lost.close()
            self.counted.close()

    def start_twice(self):
        start(self)
        self._step.close()
        self._step = Twice(self._make_step)

    start = step._StepFn.start_bundle
    monkeypatch.setattr(step._StepFn, "start_bundle", start_twice)
    assert seen(rollsift(*job)) == seen(once)
    assert len(tries) > 10


@pytest.mark.parametrize("old_run", [False, True])
def test_a_commit_can_be_repeated_from_any_point(tmp_path, monkeypatch, old_run):
    class Lost(Exception):
        pass

    def counted(change):
        def changed(*arguments):
            nonlocal left
            change(*arguments)
            left -= 1
            if left == 0:
                raise Lost

        return changed

    for name in ("move_to", "remove"):
        monkeypatch.setattr(StoragePath, name, counted(getattr(StoragePath, name)))
    paths = [f"data/rollsift-0000{n}.parquet" for n in range(3)]
    for stop in range(1, 12):
        folder, left = OutputFolder(tmp_path / str(stop)), stop
        staged = [(folder.work / path, b"new") for path in paths[:2]]
        old = [(folder.root / path, b"old") for path in (*paths, "manifest.json")] * old_run
        for place, content in staged + old:
            with place.create() as file:
                file.write(content)
        try:
            folder.commit(paths[:2], {}, {"report.html": "report"})
        except Lost:
            assert stop < 11
        left = -1
        folder.commit(paths[:2], {}, {"report.html": "report"})
        root = tmp_path / str(stop)
        found = {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
        new = dict.fromkeys(paths[:2], "new")
        assert found == {**new, "manifest.json": "{}\n", "report.html": "report"}


def test_a_worker_with_another_version_fails_the_run(rollsift, tmp_path, monkeypatch):
    start = step._StepFn.start_bundle

    def start_elsewhere(self):
        monkeypatch.setattr("rollsift.installation.VERSION", "0.0.1")
        start(self)

    monkeypatch.setattr(step._StepFn, "start_bundle", start_elsewhere)
    file = write_jsonl(tmp_path / "r.jsonl", scored(a=[0, 1]))
    assert "a worker has 0.0.1" in rollsift("run", "--rollouts", file, status=1).err
