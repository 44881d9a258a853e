"""One of two ranks. It all-reduces at every step, and prints what it was given."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from rollsift.errors import UserError
from rollsift.trainer import PromptDataset, RolloutDataset


def train(dataset, **how):
    loader = DataLoader(dataset, batch_size=None, num_workers=2, **how)
    epochs = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append([])
        for rows in loader:
            dist.all_reduce(both := torch.tensor([epoch, 1]))
            assert both.tolist() == [2 * epoch, 2], "the other rank is in another epoch"
            epochs[-1].append([row.get("response", row["prompt"]) for row in rows])
    return epochs


def main(folder, rank):
    early = PromptDataset(folder / "one.csv", batch_size=4, shuffle=True)
    dist.init_process_group(
        "gloo", (folder / "meeting").as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    lopsided = PromptDataset(folder / "*.csv", batch_size=3, min_clarity=0.5, shuffle=True)
    found = {
        "one file": train(early, persistent_workers=True),
        "spawned": train(early, persistent_workers=True, multiprocessing_context="spawn"),
        "lopsided": train(lopsided),
        "groups": train(RolloutDataset(folder / "out", groups_per_batch=1, shuffle=True)),
    }
    try:
        train(PromptDataset(folder / "poor.csv", batch_size=1, min_clarity=0.5))
    except UserError as error:
        found["too few"] = str(error)
    dist.destroy_process_group()
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
