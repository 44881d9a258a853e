"""The top/bottom-k kernel on tensors, with the same choice on CUDA and on the CPU."""

from collections.abc import Sequence

import numpy as np
import torch


def top_bottom_mask(
    group: torch.Tensor, score: torch.Tensor, tie: torch.Tensor, top: int, bottom: int
) -> torch.Tensor:
    """Marks each group's `top` highest and `bottom` lowest rows, by score and then by `tie`.

    Groups are numbered from 0. They may differ in size, and their rows may lie anywhere.
    """
    order = tie.argsort(stable=True)
    for key in (_as_integers(score), group.int()):
        order = order.index_select(0, key.index_select(0, order).argsort(stable=True))
    sizes = torch.bincount(group)
    ends, ranked = sizes.cumsum(0), group.index_select(0, order)
    place = torch.arange(len(order), device=order.device)
    kept = place >= (ends - top).index_select(0, ranked)
    kept |= place < (ends - sizes + bottom).index_select(0, ranked)
    return torch.empty_like(kept).scatter_(0, order, kept)


def _as_integers(score: torch.Tensor) -> torch.Tensor:
    """Returns integers in the scores' order, with NaN highest.

    The CPU sorts them four times as fast.
    """
    wide = score.dtype == torch.float64
    bits = score.view(torch.int64) if wide else score.float().view(torch.int32)
    most = torch.iinfo(bits.dtype).max
    size = bits & most  # without the sign, so that -0.0 is 0.0
    return torch.where(bits < 0, -size, size).masked_fill_(score.isnan(), most)


def select(
    parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], ends: tuple[int, int], device: str
) -> list[np.ndarray]:
    """Returns each part's mask, from one call.

    A part has its groups' sizes, its scores and its ties.
    """
    sizes, score, tie = (
        torch.from_numpy(np.concatenate(arrays)).to(device) for arrays in zip(*parts, strict=True)
    )
    group = torch.repeat_interleave(sizes, output_size=len(score))
    top, bottom = (min(end, len(score)) for end in ends)
    kept = top_bottom_mask(group, score, tie, top, bottom).cpu().numpy()
    return np.split(kept, np.cumsum([len(scores) for _, scores, _ in parts[:-1]], dtype=int))
