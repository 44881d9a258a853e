"""One round of GRPO on a small diffusion model, on the CPU: sample, score, select, train.

python examples/train_diffusion.py out/diffusion
"""

import argparse
import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from diffusers import DDPMScheduler, UNet2DModel

import rollsift
from rollsift.trainer import RolloutDataset

MODEL = "google/ddpm-cifar10-32"
TIMESTEPS = torch.linspace(900, 0, 10).long()  # the last step adds no noise, and is not trained


class Policy:
    """Each step of DDPM's sampler is a Gaussian over the next latents."""

    def __init__(self) -> None:
        self.unet = UNet2DModel.from_pretrained(MODEL, low_cpu_mem_usage=False).eval()
        self.signal = DDPMScheduler.from_pretrained(MODEL).alphas_cumprod

    def clean(self, latents: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        signal, noise = self.signal[time], self.unet(latents, time).sample
        return ((latents - (1 - signal).sqrt() * noise) / signal.sqrt()).clamp(-1, 1)

    def step(self, latents: torch.Tensor, time: torch.Tensor, then: torch.Tensor) -> Any:
        now, later = self.signal[time], self.signal[then]
        lost = 1 - now / later
        mean = later.sqrt() * lost * self.clean(latents, time)
        mean = (mean + (1 - lost).sqrt() * (1 - later) * latents) / (1 - now)
        return torch.distributions.Normal(mean, (lost * (1 - later) / (1 - now)).sqrt())

    def log_prob(self, batch: dict[str, Any], step: int) -> torch.Tensor:
        """Of the step that each stored sample took."""
        here, there = batch["latents"][:, step], batch["latents"][:, step + 1]
        gaussian = self.step(here, *batch["timesteps"][0, step : step + 2])
        return gaussian.log_prob(there).mean((1, 2, 3))


@torch.no_grad()
def sample(policy: Policy, prompt: str, size: int) -> Iterator[dict[str, Any]]:
    """The model takes no prompt, so here a prompt only names a group."""
    latents, log_probs = [torch.randn(size, 3, 32, 32)], []
    for time, then in TIMESTEPS.unfold(0, 2, 1):
        gaussian = policy.step(latents[-1], time, then)
        latents.append(gaussian.sample())
        log_probs.append(gaussian.log_prob(latents[-1]).mean((1, 2, 3)))
    images = policy.clean(latents[-1], TIMESTEPS[-1]) / 2 + 0.5
    for image, path, logs in zip(
        images, torch.stack(latents, 1), torch.stack(log_probs, 1), strict=True
    ):
        yield {
            "prompt": prompt,
            "image": image,
            "latents": path,
            "timesteps": TIMESTEPS,
            "log_probs": logs,
        }


def compressibility(image: Any) -> float:
    image.save(file := io.BytesIO(), "JPEG", quality=95)
    return -file.tell() / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", help="the folder for the selected samples, and their report")
    parser.add_argument("--groups", type=int, default=4)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--save", metavar="DIR", help="where the trained model goes")
    flags = parser.parse_args()

    torch.manual_seed(0)
    policy = Policy()
    rollouts = [row for n in range(flags.groups) for row in sample(policy, f"group {n}", 8)]
    print(rollsift.run(rollouts=rollouts, reward=compressibility, k=1, output=flags.output))

    optimizer = torch.optim.AdamW(policy.unet.parameters(), lr=1e-5)
    dataset = RolloutDataset(flags.output, groups_per_batch=2, stack=True, endless=True)
    for number, batch in enumerate(islice(dataset, flags.steps), 1):
        optimizer.zero_grad()
        for step in range(len(TIMESTEPS) - 1):
            ratio = (policy.log_prob(batch, step) - batch["log_probs"][:, step]).exp()
            gains = batch["advantage"] * torch.stack([ratio, ratio.clamp(0.999, 1.001)])
            (-gains.amin(0).mean()).backward()
        torch.nn.utils.clip_grad_norm_(policy.unet.parameters(), 1.0)
        optimizer.step()
        print(f"step {number}: trained on {len(batch['advantage'])} samples")
    if flags.save:
        policy.unet.save_pretrained(flags.save)


if __name__ == "__main__":
    main()
