"""Runs the training examples and the benchmark."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollsift.trainer import RolloutDataset
from tests.support import ROOT
from tests.trainer.running import run_python

pytestmark = pytest.mark.slow
MODEL = "distilbert/distilgpt2"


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


def test_training_makes_the_top_rollouts_likelier_against_the_bottom_ones(rollsift, tmp_path):
    run = rollsift("run", "--rollouts", ROOT / "examples/answers.jsonl", "--reward=math")
    run_python(
        ROOT / "examples/train.py", run.folder, "--model", MODEL, "--save", "model", cwd=tmp_path
    )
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
