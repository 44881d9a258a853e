"""What release 0.2.0 stored still opens whole, and its saved work is not paid for again."""

import html
import json
import re
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, build_opener

import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift.trainer import PromptDataset, RolloutDataset
from tests.support import Run, column

RELEASE = Path(__file__).with_name("0.2.0")
JOBS = json.loads((RELEASE / "jobs.json").read_text())
RUNS = [name for name, line in JOBS.items() if line.startswith("run")]


def finished(here, name):
    return Run(0, "", "", here / "finished" / name)


def scores(run):
    return sorted((row["response"], row["reward"], row["advantage"]) for row in run.data)


def calls(here, log="calls"):
    (here / "inputs" / log).touch()
    return (here / "inputs" / log).read_text().splitlines()


@pytest.mark.parametrize("name", JOBS)
def test_a_finished_folder_loads_with_its_rows_summary_and_report(here, name):
    old = finished(here, name)
    result = load(old.folder)
    assert (result.path, result.manifest) == (old.folder, old.manifest)
    for part in ("data", "rejects", "groups"):
        assert getattr(result, part).to_table().to_pylist() == old.rows(part)
    printed = (here / "finished" / f"{name}.txt").read_text()
    counts = re.findall(r"(?m)^ +(-?\d+) ", printed)
    assert re.findall(r"(?m)^ +(-?\d+) ", str(result)) == counts != []
    assert "Where did my rows go?" in result._repr_html_()


@pytest.mark.parametrize("name", RUNS)
def test_show_prints_every_rollout_with_its_text_whether_kept_or_not(here, capfd, name):
    old = finished(here, name)
    result = load(old.folder)
    for group in old.groups:
        result.show(group["group_id"])
    printed = capfd.readouterr().out
    ids = column([*old.data, *old.rejects], "rollout_id")
    assert set(re.findall(r"Rollout ([\d-]+)", printed)) == set(ids)
    texts = r"take \d|sketch \d|\d\d\.png|count of \w+ is"
    assert len(re.findall(texts, printed)) >= len(ids)


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_every_link_of_the_viewer_leads_somewhere_and_every_rollout_is_reached(here, name):
    old = finished(here, name)
    start, opener = load(old.folder).view(), build_opener(ProxyHandler({}))
    seen, waiting, rollouts, pictures = {start}, [start], set(), set()
    while waiting:
        with opener.open(link := waiting.pop()) as reply:
            body = reply.read()
        if body.startswith(b"\x89PNG"):
            pictures.add(body)
            continue
        links = re.findall(r'(?:href|src)="([^"#]+)', page := body.decode())
        links = {urljoin(link, html.unescape(each)) for each in links}
        new = {each for each in links if urlsplit(each).netloc == urlsplit(start).netloc} - seen
        seen, waiting = seen | new, waiting + sorted(new)
        rollouts |= set(re.findall(r"Rollout (\d+-\d+-\d+)", page))
    assert rollouts == {row.get("rollout_id") for row in (*old.data, *old.rejects)} - {None}
    if name == "pictures":
        assert pictures == {file.read_bytes() for file in here.glob("inputs/samples/*.png")}


@pytest.mark.parametrize("side", ["train", "test"])
def test_the_datasets_give_the_side_that_is_asked_for(here, side):
    prompts, rollouts = finished(here, "questions"), finished(here, "split")
    for old, batches, name in (
        (prompts, PromptDataset(prompts.folder, batch_size=2, split=side), "prompt"),
        (rollouts, RolloutDataset(rollouts.folder, groups_per_batch=1, split=side), "response"),
    ):
        wanted = [row[name] for row in old.data if row["split"] == side]
        assert [row[name] for batch in batches for row in batch] == wanted != []


@pytest.mark.parametrize("name", ["scored", "generated", "steps", "stored", "pictures"])
def test_a_finished_folder_is_a_source_and_can_be_trained_on(rollsift, here, name):
    old = finished(here, name)
    again = rollsift("run", "--rollouts", old.folder, "--k", "all", "--keep_uniform")
    assert [row[:2] for row in scores(again)] == [row[:2] for row in scores(old)]
    rows = [row for batch in RolloutDataset(old.folder, groups_per_batch=1) for row in batch]
    assert column(rows, "rollout_id") == column(old.data, "rollout_id")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scored", "generated"])
def test_reuse_pays_only_for_what_had_failed(job, here, server, name):
    old = finished(here, name)
    assert scores(job(name, "new/out", "--reuse", old.folder)) == scores(old)
    assert calls(here) == ["cats take 3: ?"] * (name == "scored")
    assert not calls(here, "batch_calls")
    assert not server.given


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "folder", "flags"),
    [
        ("scored", "scored", []),
        ("generated", "generated", []),
        ("scored", "replaced", ["--overwrite"]),
    ],
)
def test_an_unfinished_run_is_resumed_without_paying_again(job, here, server, name, folder, flags):
    logs = (here / "unfinished" / folder).glob("cache/rollsift-*/scores-*/*.parquet")
    saved = sum(pq.read_metadata(log).num_rows for log in logs)
    assert "--overwrite" in job(name, f"unfinished/{folder}", status=2).err
    resumed, whole = job(name, f"unfinished/{folder}", "--resume", *flags), finished(here, name)
    graded = ("response", "reward_last_digit")  # the other reward depends on its call's batch
    assert [column(resumed.data, n) for n in graded] == [column(whole.data, n) for n in graded]
    assert sum(resumed.manifest["reused"]["scores"].values()) == saved > 0
    reused = resumed.manifest["reused"]["scores"]["last_digit"]
    assert len(calls(here)) == whole.manifest["rollouts"]["read"] - reused > 0
    assert not server.given
