"""What a release offered, and what it stored, still works.

Each folder here was made by the release of its name, in /tmp/rollsift-VERSION:
`interface.json` has its flags and public names, `jobs.json` some commands on `inputs/`,
`finished/` what those wrote and printed, and `unfinished/` what they left when they were killed.
"""

import inspect
import json
import os
import pkgutil
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.trainer import PromptDataset, RolloutDataset
from tests.generation.openai_server import serve
from tests.support import Run, column

RELEASE = Path(__file__).with_name("0.1.0")
MADE_IN, INPUTS_CHANGED = "/tmp/rollsift-0.1.0", 1_700_000_000
INTERFACE, JOBS = (json.loads((RELEASE / f).read_text()) for f in ("interface.json", "jobs.json"))


@pytest.fixture
def server():
    with serve() as started:
        started.say = lambda asked, n: f"{asked} is {n % 2 if 'mixed' in asked else 0}"
        yield started


@pytest.fixture
def here(tmp_path, monkeypatch, server):
    """The release's folder, as if it had been made in this place and with this server."""
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    for file in folder.glob("inputs/*"):
        os.utime(file, (INPUTS_CHANGED, INPUTS_CHANGED))
    for file in folder.glob("*finished/**/*.json"):
        text = file.read_text().replace(MADE_IN, str(folder))
        file.write_text(re.sub(r"http://127.0.0.1:\d+", server.address, text))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def job(rollsift, server, here):
    def run(name, output, *flags, status=0):
        words = JOBS[name].replace("ADDRESS", server.address).split()
        words += ["--rejects", "rows"]  # a generator's have gained columns, which a test checks
        return rollsift(*words, *flags, output=here / output, status=status)

    return run


def tables(folder):
    """Every row that a run wrote, and the types of its columns."""
    found = {}
    for file in sorted(folder.glob("**/rollsift-0*")):
        name = str(file.relative_to(folder))
        if file.suffix == ".jsonl":
            found[name] = file.read_text()
            continue
        table = pq.read_table(file)
        table = table.select(range(9)) if name.startswith("groups") else table  # more now follow
        text = json.dumps(table.to_pylist()).replace(str(folder.parents[1]), MADE_IN)
        found[name] = (table.schema, text)
    return found


def holds(new, old):
    """Whether every key of the old manifest is in the new one, with its value."""
    if not isinstance(old, dict):
        return new == old
    varies = ("median", "p99", "slowest", "output", "warnings")
    return all(key in new and (key in varies or holds(new[key], old[key])) for key in old)


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_flag_keeps_its_name_and_its_default(command, rollsift):
    defaults = json.loads(json.dumps(parse_job([command]).config()))
    flags = INTERFACE["flags"][command]
    assert {name: defaults[name] for name in flags} == {n: f["default"] for n, f in flags.items()}
    for name, flag in flags.items():
        for spelling in filter(None, (name, flag.get("alias"))):
            wrong = [f"--{spelling}", "--overwrite"] if flag["takes_value"] else [f"--{spelling}=1"]
            complaint = "expected one argument" if flag["takes_value"] else "ignored explicit"
            assert complaint in rollsift(command, *wrong, status=2).err


@pytest.mark.parametrize(("name", "signature"), INTERFACE["names"].items())
def test_every_public_name_keeps_its_arguments(name, signature):
    found = pkgutil.resolve_name(name)
    if signature is None:
        return
    scope = {}
    exec(f"def released{signature.replace('<factory>', '...')}: pass", scope)
    old, new = (inspect.signature(f).parameters for f in (scope["released"], found))
    for was in old.values():
        assert new[was.name].kind == was.kind
        assert was.default in (new[was.name].default, ..., was.empty)
    by_position = [p.name for p in old.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert list(new)[: len(by_position)] == by_position
    assert all(p.default is not p.empty for p in new.values() if p.name not in old)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_writes_the_same_rows_columns_and_manifest(job, here, name):
    new, old = job(name, "new/out"), Run(0, "", "", here / "finished" / name)
    assert tables(new.folder) == tables(old.folder)
    assert holds(new.manifest, old.manifest)


def test_a_finished_folder_is_a_source_and_can_be_trained_on(rollsift, here):
    old = Run(0, "", "", here / "finished/scored")
    again = rollsift("run", "--rollouts", old.folder, "--k", "all")
    assert sorted(column(again.data, "response")) == sorted(column(old.data, "response"))
    batches = RolloutDataset(old.folder, groups_per_batch=1)
    assert [row for batch in batches for row in batch] == old.data
    (batch,) = PromptDataset(here / "finished/captions", batch_size=4)
    assert sorted(column(batch, "videoID")) == ["v0", "v1", "v2", "v3"]


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_folder_loads_with_its_rows_summary_and_report(here, name):
    old, result = Run(0, "", "", here / "finished" / name), load(here / "finished" / name)
    for part in ("data", "rejects", "groups"):
        assert getattr(result, part).to_table().to_pylist() == old.rows(part)
    printed = (here / "finished" / f"{name}.txt").read_text()
    assert str(result).partition("Wrote")[0] == printed.partition("Wrote")[0]
    assert "Where did my rows go?" in result._repr_html_()


def test_a_finished_folder_is_replaced_only_on_request(job):
    assert "holds a finished run" in job("captions", "finished/joined", status=2).err
    assert not (job("captions", "finished/joined", "--overwrite").folder / "export").exists()


@pytest.mark.parametrize("name", ["scored", "generated"])
def test_an_unfinished_run_is_resumed_without_paying_again(job, here, server, name):
    saved = here / "unfinished" / name / "_tmp/rollsift-saved"
    scored = sum(pq.read_table(f)["failure"].null_count for f in saved.glob("*.scores.parquet"))
    made = [t for f in saved.glob("*.rollouts.parquet") for t in pq.read_table(f)["text"]]
    assert scored
    assert bool(made) == (name == "generated")

    resumed, whole = job(name, f"unfinished/{name}"), Run(0, "", "", here / "finished" / name)
    assert "resuming" in resumed.err
    assert tables(resumed.folder) == tables(whole.folder)
    read = whole.manifest["rollouts"]["read"]
    assert len((here / "inputs/calls").read_text().splitlines()) == read - scored
    assert server.given.total() == (read - len(made) if made else 0)


@pytest.mark.parametrize(
    ("flags", "is_used"),
    [(["--timeout", 7, "--k", 1], True), (["--response_field", "videoID"], False)],
)
def test_saved_scores_are_used_unless_a_flag_changes_what_they_were_for(job, flags, is_used):
    manifest = job("scored", "unfinished/scored", *flags, "--max_failure_rate", 1).manifest
    assert bool(manifest["reused"]["scores"]["last_digit"]) == is_used


def test_an_unfinished_run_can_be_reused_from_another_folder(job, here, server):
    first = job("generated", "new/first", "--reuse", here / "unfinished/generated")
    assert first.manifest["reused"]["rollouts"]
    assert first.manifest["reused"]["scores"]["last_digit"]
    server.given.clear()
    assert job("generated", "new/second", "--reuse", first.folder).data == first.data
    assert not server.given


def test_a_saved_score_is_dropped_with_the_rollout_that_it_was_for(job, here):
    for file in here.glob("unfinished/generated/_tmp/*/*.rollouts.parquet"):
        os.truncate(file, 10)
    reused = job("generated", "unfinished/generated").manifest["reused"]
    assert reused == {"rollouts": 0, "scores": {"last_digit": 0}}
