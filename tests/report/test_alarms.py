"""Alarms for a hacked reward, near-copies and a reward that decides, and when they keep quiet."""

import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.false_alarms import alarms_of, simulate
from rollsift.data import sizes
from tests.report.pages import sound, words
from tests.report.test_steps import figures, training
from tests.support import write_jsonl, write_parquet


def raised(run):
    found = json.loads((run.folder / "statistics.json").read_text()).get("alarms", {"raised": []})
    assert [alarm["text"] for alarm in found["raised"]] == run.manifest["warnings"]
    sound((run.folder / "report.html").read_text())
    return found["raised"]


def hacked(name):
    """From step 7, nearly every rollout is rewarded and nearly none is right."""
    chance = random.Random(1)
    return [
        row | {name: row["score"]}
        if row["step"] < 7
        else row | {"score": int(chance.random() < 0.95), name: int(chance.random() < 0.05)}
        for row in training(lambda _: 0.5)
    ]


WATCHED = ("--reward", "column:score", "--reward", "column:truth", "--reward_weights", "1,0")


@pytest.mark.parametrize(("name", "flags"), [("truth", WATCHED), ("acc", ())])
def test_a_reward_that_rises_while_a_watched_score_falls_is_told(run, name, flags):
    done = run(hacked(name), *flags)
    (alarm,) = raised(done)
    assert alarm["text"].startswith(f"From step 7 on, the reward rises while {name} falls")
    steps = {group["group_id"]: group["step"] for group in done.groups}
    assert [steps[id] >= 7 for id in alarm["groups"]] == [True] * 3
    page = (done.folder / "report.html").read_text()
    card = page.partition('id="alarm-1"')[2].partition("</section>")[0]
    assert 'href="#alarm-1"' in page
    assert alarm["groups"][0] in card
    assert "xxxxx" in words(card)


def test_a_cost_that_falls_while_the_reward_rises_is_no_alarm(run):
    assert raised(run(hacked("truth"), *WATCHED[:-2], "--reward_weights=1,-0.1")) == []


def essays(copies_from):
    chance = random.Random(0)
    stock = ["".join(chance.choices("etaoinshrdlupcm", k=5)) for _ in range(300)]
    rows = training(lambda _: 0.5)
    for n, row in enumerate(rows):
        own = random.Random(n // 4 if row["step"] >= copies_from else -n).choices(stock, k=80)
        own.insert(chance.randrange(80), f"note {n}")
        row["response"] = f"Let us work through this with care. {' '.join(own)} That is all."
    return rows


@pytest.mark.parametrize("name", ["r.parquet", "r.jsonl"])
def test_texts_that_become_near_copies_are_told(rollsift, tmp_path, name):
    write = write_parquet if name == "r.parquet" else write_jsonl
    done = rollsift("run", "--rollouts", write(tmp_path / name, essays(8)))
    (alarm,) = raised(done)
    assert (alarm["kind"], alarm["step"], alarm["last_step"]) == ("copies", 8, 12)
    assert figures(done)["means"]["near_copies"] == [0] * 7 + [1] * 5


def test_a_large_run_is_judged_on_a_sample_of_whole_groups(rollsift, tmp_path, monkeypatch):
    random.Random(0).shuffle(rows := essays(8))
    source = write_jsonl(tmp_path / "r.jsonl", rows)
    monkeypatch.setattr(sizes, "QUOTABLE", 2 * source.stat().st_size)
    (alarm,) = raised(rollsift("run", "--rollouts", source))
    alike, compared = map(int, alarm["text"].split(": in ")[1].split()[:3:2])
    assert (alarm["step"], 12 < alike == compared < 45) == (8, True)


def test_short_answers_that_become_right_are_no_collapse(run):
    rows = training(lambda step: step / 12)
    rows = [row | {"response": "42" if row["score"] else str(n)} for n, row in enumerate(rows)]
    assert raised(run(rows)) == []


def picture(seed, noise):
    """A small square on a white ground, with grain of its own."""
    pixels, (x, y) = np.full((64, 64, 3), 240.0), np.random.default_rng(seed).integers(0, 50, 2)
    pixels[y : y + 14, x : x + 14] = (200, 20, 20)
    pixels += np.random.default_rng(noise).normal(0, 3, pixels.shape)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("steps", "copies_from", "expected"), [(4, 3, [3]), (4, 9, []), (1, 1, [None])]
)
def test_pictures_that_collapse_to_one_are_told(run, tmp_path, steps, copies_from, expected):
    rows = training(lambda _: 0.5, steps=steps, prompts=6)
    for n, row in enumerate(rows):
        (tmp_path / f"p{n}.png").write_bytes(picture(n * (row["step"] < copies_from), n))
        row |= {"response": str(tmp_path / f"p{n}.png"), "step": row["step"] if steps > 1 else None}
    done = run(rows)
    assert [alarm["step"] for alarm in raised(done)] == expected
    page = (done.folder / "report.html").read_text()
    assert "<small>kept</small>" in page
    assert '.png"><b>' in page  # a caption names the picture's file


def two_rewards(spread_at):
    chance = random.Random(0)
    return [
        row | {"a": chance.gauss(0, spread_at(row["step"])), "b": chance.gauss(0, 1)}
        for row in training(lambda _: 0.5)
    ]


BOTH = ("--reward", "column:a", "--reward", "column:b")


@pytest.mark.parametrize("first", [1, 7])
def test_a_reward_whose_spread_decides_is_told(run, first):
    (alarm,) = raised(run(two_rewards(lambda step: 40 if step >= first else 1), *BOTH))
    assert alarm["text"].startswith(
        f"The spread of a decides nearly every choice from step {first}"
    )


@pytest.mark.parametrize(
    ("spread", "flags"),
    [
        (40, (*BOTH, "--estimator", "gdpo")),
        (1, (*BOTH, "--reward_weights", "1,0.02")),
        (0.02, ("--reward", "column:score", "--reward", "column:a")),
    ],
)
def test_a_reward_that_is_evened_out_or_meant_to_decide_is_no_alarm(run, spread, flags):
    assert raised(run(two_rewards(lambda _: spread), *flags)) == []


@pytest.mark.slow
def test_under_one_healthy_run_in_twenty_raises_any_alarm():
    assert sum(bool(alarms_of(*simulate(seed))) for seed in range(100)) < 5


def test_the_report_does_without_the_maths_grader_unless_a_group_fails():
    script = "import sys, rollsift.report.page as p; p.sections(); print(*sys.modules)"
    assert "rewards.maths" not in subprocess.check_output([sys.executable, "-c", script], text=True)
