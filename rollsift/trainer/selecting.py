"""The top/bottom-k kernel on a trainer's batch."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch

from rollsift.data import keys
from rollsift.errors import UserError
from rollsift.groups.kernel import top_bottom_mask
from rollsift.settings.flags import check
from rollsift.settings.groups import SelectSettings

_IDS_AT_ONCE = 1 << 17


def select_top_bottom(
    batch: Mapping[str, Any],
    k: int | Literal["all"] | None = None,
    *,
    top_k: int | None = None,
    bottom_k: int | None = None,
    group_by: str = "prompt_ids",
    rank_by: str = "advantages",
    num_groups: int | None = None,
    group_size: int | None = None,
    seed: int = 42,
) -> dict[str, Any]:
    """Keeps each group's k highest and k lowest rollouts, in their order, on the tensors' device.

    Args:
        batch: tensors with a row for each rollout are cut, also in nested dicts, and other
            entries pass through.
        k: how many to keep at each end (2), or "all".
        top_k: how many of the highest, in place of `k`.
        bottom_k: how many of the lowest, in place of `k`.
        group_by: the tensor whose equal rows are a group.
        rank_by: the tensor whose first column ranks them, such as "rewards.avg" in a nested dict.
            A row with a NaN there, such as a failed reward's, is never kept.
        num_groups: checked, if given.
        group_size: checked, if given.
        seed: for ties.

    Example:
        batch = select_top_bottom({"prompt_ids": ids, "advantages": advantages}, k=1)
    """
    ends = SelectSettings(k=k, top_k=top_k, bottom_k=bottom_k).ends
    ids, score = _tensor(batch, group_by), _tensor(batch, rank_by).detach()
    count = len(score)
    check(len(ids) == count, f"{group_by} has {len(ids):,} rows, and {rank_by} has {count:,}")
    check(not ids.is_floating_point(), f"{group_by} holds {ids.dtype}, and not whole numbers")
    group = _number_groups(ids.to(score.device))
    sizes = torch.bincount(group)
    check(num_groups in (None, len(sizes)), f"there are {len(sizes):,} groups, not {num_groups}")
    if group_size is not None and len(odd := sizes[sizes != group_size]):
        raise UserError(
            f"{len(odd):,} of {len(sizes):,} groups are not of size {group_size}: one has "
            f"{int(odd[0])} rollouts. Equal rows of {group_by} are one group"
        )
    if not count:
        return dict(batch)
    vectors = score.reshape(count, -1)
    score, rows = vectors[:, 0], (~vectors.isnan().any(dim=1)).nonzero().flatten()
    if ends:
        tie = _scattered(count, seed, score.device)
        top, bottom = (min(end, count) for end in ends)
        rows = rows[top_bottom_mask(group[rows], score[rows], tie[rows], top, bottom)]
    return _cut(batch, rows, count)


def _cut(value: Any, rows: torch.Tensor, count: int, is_nested: bool = False) -> Any:
    """Takes these rows of a value that has `count` of them.

    Beside a nested tensor, arrays and lists are cut too, as a reward may return those.
    """
    if isinstance(value, Mapping) and (not is_nested or _tensors(value)):
        return {
            key: _cut(item, rows, count, True)
            if is_nested or isinstance(item, Mapping | torch.Tensor)
            else item
            for key, item in value.items()
        }
    if (
        not (isinstance(value, list | np.ndarray | torch.Tensor) and getattr(value, "ndim", 1) > 0)
        or len(value) != count
    ):
        return value
    if isinstance(value, list):
        return [value[row] for row in rows.tolist()]
    return value[rows.to(value.device) if isinstance(value, torch.Tensor) else rows.cpu().numpy()]


def _is_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim > 0


def _tensors(batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Returns a batch's tensors by their dotted names."""
    nested = ((key, value) for key, value in batch.items() if isinstance(value, Mapping))
    found = {
        f"{key}.{name}": each for key, value in nested for name, each in _tensors(value).items()
    }
    return found | {key: value for key, value in batch.items() if _is_rows(value)}


def _tensor(batch: Mapping[str, Any], name: str) -> torch.Tensor:
    found = _tensors(batch)
    check(
        name in found,
        f"the batch has no tensor {name!r}. It has: {', '.join(map(str, found)) or 'none'}",
    )
    return found[name]


def _number_groups(ids: torch.Tensor) -> torch.Tensor:
    """Numbers the groups by a hash of each row, because sorting whole rows is many times slower."""
    if ids.ndim == 1:
        return ids.unique(return_inverse=True)[1]
    ids = ids.flatten(1)
    # On the CPU, temporaries that fit the cache are several times faster.
    step = 1 + (_IDS_AT_ONCE // max(1, ids.shape[1]) if ids.is_cpu else len(ids))
    weights, parts = _scattered(ids.shape[1], 0, ids.device), ids.split(step)
    hashes = torch.cat([(part * weights).sum(1) for part in parts])
    distinct, group = hashes.unique(return_inverse=True)
    rows = torch.arange(len(ids), device=ids.device)
    members = ids[torch.empty_like(distinct).scatter_(0, group, rows)]
    pairs = zip(parts, group.split(step), strict=True)
    if all(torch.equal(part, members.index_select(0, its)) for part, its in pairs):
        return group
    return ids.unique(dim=0, return_inverse=True)[1]


def _scattered(count: int, seed: int, device: torch.device) -> torch.Tensor:
    """Returns distinct numbers that look random, and are the same on every device."""
    start = keys.of_seed(seed) + np.uint64(1)
    numbers = keys.mix(start + np.arange(count, dtype=np.uint64))
    return torch.from_numpy(numbers.view(np.int64)).to(device)
