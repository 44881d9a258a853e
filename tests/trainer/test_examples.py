"""Runs the manual's page, the training example and the benchmark."""

import re
import shlex

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollsift.trainer import RolloutDataset
from tests.support import ROOT, blocks
from tests.trainer.running import run_python

pytestmark = pytest.mark.slow
MODEL = "distilbert/distilgpt2"


@pytest.fixture
def run(rollsift, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    (command,) = blocks("trainer.md", "sh")
    _, *words, _, output = shlex.split(command)
    return rollsift(*words, output=tmp_path / output)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    "source",
    blocks("trainer.md", "python"),
    ids=lambda source: re.search(r"trainer import .*?(\w+)\n", source)[1],
)
def test_an_example_of_the_manual_holds_what_it_asserts(tmp_path, source):
    (tmp_path / "example.py").write_text(source)
    run_python("example.py", cwd=tmp_path)


def leads(name, rows):
    """For each group, by how much its top rollouts are likelier than its bottom ones."""
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    sides = {}
    for row in rows:
        prompt, response = (tokenizer(row[part])["input_ids"] for part in ("prompt", "response"))
        ids, labels = ([start + response] for start in (prompt, [-100] * len(prompt)))
        with torch.no_grad():
            loss = model(torch.tensor(ids), labels=torch.tensor(labels)).loss
        sides.setdefault(row["group_id"], ([], []))[row["advantage"] > 0].append(-loss)
    return torch.stack([sum(top) / len(top) - sum(low) / len(low) for low, top in sides.values()])


def test_training_makes_the_top_rollouts_likelier_against_the_bottom_ones(run, tmp_path):
    run_python("examples/train.py", run.folder, "--model", MODEL, "--save", "model", cwd=tmp_path)
    gains = leads(tmp_path / "model", run.data) - leads(MODEL, run.data)
    assert len(gains) == 2
    assert gains.min() > 0.1


def test_diffusion_steps_make_the_top_samples_likelier_against_the_bottom_ones(tmp_path):
    from diffusers import UNet2DModel

    from examples.train_diffusion import TIMESTEPS, Policy

    flags = ("--groups", 2, "--steps", 2, "--save", "unet")
    run_python(ROOT / "examples/train_diffusion.py", "out", *flags, cwd=tmp_path)
    (batch,) = RolloutDataset(tmp_path / "out", groups_per_batch=2, stack=True)
    policy, steps = Policy(), range(len(TIMESTEPS) - 1)
    with torch.no_grad():
        before = torch.stack([policy.log_prob(batch, step) for step in steps], 1)
        policy.unet = UNet2DModel.from_pretrained(tmp_path / "unet").eval()
        after = torch.stack([policy.log_prob(batch, step) for step in steps], 1)
    assert torch.allclose(before, batch["log_probs"], atol=1e-5)
    signed = (after - before).sum(1) * batch["advantage"].sign()
    gains = torch.bincount(batch["group"], signed)
    assert len(gains) == 2
    assert gains.min() > 1e-4, gains


def test_every_way_of_the_benchmark_keeps_the_same_rows():
    small = ("--csv_gb", 0.01, "--groups", 200, "--repeats", 1)
    assert run_python("-m", "benchmarks.trainer", *small).stdout.count("all kept the same") == 2
