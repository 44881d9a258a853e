"""What release 0.1.0 stored still opens, and its jobs write the same."""

import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift.trainer import PromptDataset, RolloutDataset
from tests.support import Run, column

RELEASE = Path(__file__).with_name("0.1.0")
MADE_IN = "/tmp/rollsift-0.1.0"
JOBS = json.loads((RELEASE / "jobs.json").read_text())


@pytest.fixture
def here(here):
    """One rollout's gold was what paused the release's run. It would now be a group of its own."""
    file = here / "inputs/rollouts.jsonl"
    about = file.stat()
    file.write_text(file.read_text().replace('"hold"', '"any" '))
    os.utime(file, ns=(about.st_atime_ns, about.st_mtime_ns))
    return here


def tables(folder):
    """Every row that a run wrote, and the types of its columns."""
    found = {}
    for file in sorted(folder.glob("**/rollsift-0*")):
        name = str(file.relative_to(folder))
        if name.startswith("scores"):  # which it did not write
            continue
        # These now hold text as messages, and break ties by the response.
        if name.startswith(("export/dpo", "export/kto", "export/sft")):
            found[name] = pq.read_metadata(file).num_rows
            continue
        if file.suffix == ".jsonl":
            found[name] = file.read_text()
            continue
        table = pq.read_table(file)
        if name.startswith("export/verl"):  # which has gained an index and its prompt
            table = table.flatten()
            gained = ("extra_info.index", "extra_info.prompt_messages")
            table = table.select([n for n in table.schema.names if n not in gained])
        table = table.select(range(9)) if name.startswith("groups") else table  # more now follow
        text = json.dumps(table.to_pylist()).replace(str(folder.parents[1]), MADE_IN)
        found[name] = (table.schema, text.replace('"hold"', '"any"'))
    return found


def holds(new, old):
    """Whether every key of the old manifest is in the new one, with its value."""
    if not isinstance(old, dict):
        return new == old
    varies = ("median", "p99", "slowest", "output", "warnings", "code_timeout")
    return all(key in new and (key in varies or holds(new[key], old[key])) for key in old)


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scored", "generated"])
def test_an_unfinished_run_is_resumed_without_paying_again(job, here, server, name):
    saved = here / "unfinished" / name / "_tmp/rollsift-saved"
    scored = sum(pq.read_table(f)["failure"].null_count for f in saved.glob("*.scores.parquet"))
    made = [t for f in saved.glob("*.rollouts.parquet") for t in pq.read_table(f)["text"]]
    assert scored
    assert bool(made) == (name == "generated")

    assert "--resume" in job(name, f"unfinished/{name}", status=2).err
    resumed = job(name, f"unfinished/{name}", "--resume")
    whole = Run(0, "", "", here / "finished" / name)
    assert "resuming" in resumed.err
    assert tables(resumed.folder) == tables(whole.folder)
    read = whole.manifest["rollouts"]["read"]
    assert len((here / "inputs/calls").read_text().splitlines()) == read - scored
    assert server.given.total() == (read - len(made) if made else 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "is_used"),
    [(["--timeout", 7, "--k", 1], True), (["--response_field", "videoID"], False)],
)
def test_saved_scores_are_used_unless_a_flag_changes_what_they_were_for(job, flags, is_used):
    manifest = job(
        "scored", "unfinished/scored", "--resume", *flags, "--max_failure_rate", 1
    ).manifest
    assert bool(manifest["reused"]["scores"]["last_digit"]) == is_used


@pytest.mark.slow
def test_an_unfinished_run_can_be_reused_from_another_folder(job, here, server):
    first = job("generated", "new/first", "--reuse", here / "unfinished/generated")
    assert first.manifest["reused"]["rollouts"]
    assert first.manifest["reused"]["scores"]["last_digit"]
    server.given.clear()
    assert job("generated", "new/second", "--reuse", first.folder).data == first.data
    assert not server.given


@pytest.mark.slow
def test_a_saved_score_is_dropped_with_the_rollout_that_it_was_for(job, here):
    for file in here.glob("unfinished/generated/_tmp/*/*.rollouts.parquet"):
        os.truncate(file, 10)
    reused = job("generated", "unfinished/generated", "--resume").manifest["reused"]
    assert reused == {"rollouts": 0, "scores": {"last_digit": 0}}


@pytest.mark.slow
def test_overwrite_takes_nothing_that_an_unfinished_run_saved(job):
    reused = job("generated", "unfinished/generated", "--overwrite").manifest["reused"]
    assert reused == {"rollouts": 0, "scores": {"last_digit": 0}}
