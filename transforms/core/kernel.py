"""The top/bottom-k kernel: the same torch code, and the same choice, on CUDA and on the CPU."""

import numpy as np
import torch

from rollsift.errors import UserError


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    if torch.cuda.is_available():
        return "cuda"
    if wanted == "cuda":
        raise UserError("--device cuda was given, but torch finds no GPU here. Use --device cpu")
    return "cpu"


def count_devices(device: str) -> int:
    return torch.cuda.device_count() if device == "cuda" else 1


def top_bottom_mask(
    group: torch.Tensor, score: torch.Tensor, tie: torch.Tensor, top: int, bottom: int
) -> torch.Tensor:
    """Marks each group's `top` highest and `bottom` lowest rows, by score and then by `tie`.

    Groups are numbered from 0. They may differ in size, and their rows may lie anywhere.
    """
    order = tie.argsort(stable=True)
    # Adding 0 turns -0.0 into 0.0, which a radix sort would put apart.
    for key in (score + 0.0, group):
        order = order[key[order].argsort(stable=True)]
    sizes = torch.bincount(group)
    ranked = group[order]
    from_top = sizes.cumsum(0)[ranked] - torch.arange(len(order), device=order.device)
    mask = torch.empty_like(group, dtype=torch.bool)
    mask[order] = (from_top <= top) | (sizes[ranked] - from_top < bottom)
    return mask


def select(
    group: np.ndarray, score: np.ndarray, tie: np.ndarray, ends: tuple[int, int], device: str
) -> np.ndarray:
    on_device = [torch.tensor(array, device=device) for array in (group, score, tie)]
    top, bottom = (min(end, len(group)) for end in ends)
    return top_bottom_mask(on_device[0], on_device[1], on_device[2], top, bottom).cpu().numpy()
