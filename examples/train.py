"""Trains a small model on a rollsift output for a few policy-gradient steps, on the CPU.

rollsift run --rollouts examples/answers.jsonl --reward math --output out/math
python examples/train.py out/math --save out/model
"""

import argparse
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollsift.trainer import RolloutCollator, RolloutDataset


def log_likelihood(model: Any, batch: dict[str, Any]) -> torch.Tensor:
    """Of each response, as a mean over the tokens that the policy chose."""
    responses, mask = batch["response_ids"], batch["response_mask"]
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask", "position_ids")}
    logits = model(**inputs, logits_to_keep=responses.shape[1] + 1).logits[:, :-1]
    chosen = logits.log_softmax(-1).gather(-1, responses[..., None])[..., 0]
    return (chosen * mask).sum(1) / mask.sum(1).clamp(min=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", help="the --output folder of `rollsift run`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--save", metavar="DIR", help="where the trained model goes")
    flags = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    dataset = RolloutDataset(flags.output, groups_per_batch=2, shuffle=True, endless=True)
    loader = DataLoader(dataset, batch_size=None, collate_fn=RolloutCollator(tokenizer))

    for step, batch in enumerate(islice(loader, flags.steps), 1):
        loss = -(batch["advantages"] * log_likelihood(model, batch)).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f} on {len(batch['rows'])} rollouts")
    if flags.save:
        model.save_pretrained(flags.save)
        tokenizer.save_pretrained(flags.save)


if __name__ == "__main__":
    main()
