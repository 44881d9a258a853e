"""Advantages against all the rewards that each prompt has had."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rollsift.data import columns
from rollsift.data.segments import Groups, Stats, top_means
from rollsift.errors import UserError
from rollsift.groups.advantages import Series, estimate
from rollsift.rewards.results import LARGEST_SCORE
from rollsift.settings.estimators import ESTIMATORS
from rollsift.settings.flags import check
from rollsift.settings.groups import AdvantageSettings
from rollsift.trainer.identities import identities


class PromptTracker:
    """Each prompt's rewards so far, against which new ones become advantages, as in flow-GRPO.

    An update takes time in proportion to its own size, however long the history is.

    Args:
        estimator: any that `--estimator` takes, but "gdpo".
        global_std: divide by the std of an update's rewards, and not by the prompt's.

    Example:
        advantages = PromptTracker().update(["a cat", "a cat"], [0.2, 0.9])
    """

    def __init__(self, estimator: str = "flow_grpo", *, global_std: bool = False) -> None:
        AdvantageSettings(estimator=estimator, global_std=global_std)
        self._estimator, self._global_std = ESTIMATORS[estimator], global_std
        check(not self._estimator.whitened, f"{estimator} needs a whole run: use `rollsift run`")
        self._seen: set[int] = set()
        self.clear()

    def clear(self) -> None:
        """Forgets the rewards. `prompts_seen` stays."""
        self._numbers: dict[int, int] = {}
        self._history: list[tuple[np.ndarray, np.ndarray]] = []  # prompts' numbers, and rewards
        self._sums = np.zeros((3, 0))  # size, mean and spread, for each position of each prompt

    def update(self, prompts: Any, rewards: Any) -> Any:
        """Returns the advantages of these rewards, each of which is a number or a vector.

        The advantages have the rewards' shape: a tensor for a tensor, and else a NumPy array. A
        None, NaN or infinity takes no part and gets NaN, which `select_top_bottom` never keeps.
        """
        given = _as_array(rewards)
        check(not isinstance(prompts, str), "prompts is a list, with one for each reward")
        check(len(prompts) == len(given), f"{len(prompts):,} prompts have {len(given):,} rewards")
        advantages = self._advantages(prompts, given) if given.size else given
        if not isinstance(rewards, torch.Tensor):
            return advantages
        kind = rewards.dtype if rewards.is_floating_point() else torch.float32
        return torch.from_numpy(advantages).to(rewards.device, kind)

    @property
    def prompts_seen(self) -> int:
        """How many different prompts there ever were."""
        return len(self._seen)

    @property
    def mean_group_size(self) -> float:
        """The mean number of rewards that a prompt has had since the last `clear`."""
        numbers, values = self._rewards()
        sizes = np.bincount(numbers[~np.isnan(values).all(axis=1)])
        return float(sizes[sizes > 0].mean()) if len(sizes) else 0.0

    def top_mean(self, percent: int) -> float:
        """The mean over prompts of the mean of each one's top `percent` per cent of rewards.

        Every position of a vector counts as a reward, as in flow-GRPO's tracker.
        """
        check(percent in range(101), f"percent is a whole number from 0 to 100, not {percent}")
        numbers, vectors = self._rewards()
        rows, positions = np.nonzero(~np.isnan(vectors))
        numbers, values = numbers[rows], vectors[rows, positions]
        if not len(values):
            return 0.0
        order = np.argsort(numbers, kind="stable")
        batch = pa.record_batch({columns.REWARD: values[order]})
        groups = Groups(columns.put(batch, columns.GROUP_ID, numbers[order]))
        return float(top_means(values[order], groups, (int(percent),))[0].mean())

    def _rewards(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each rollout's prompt number, and a row of its rewards."""
        numbers, values = zip(*self._history or [(np.zeros(0, int), np.zeros((0, 1)))], strict=True)
        return np.concatenate(numbers), np.concatenate(values)

    def _advantages(self, prompts: Any, given: np.ndarray) -> np.ndarray:
        values = np.where(np.abs(given) <= LARGEST_SCORE, given, np.nan).reshape(len(given), -1)
        width = values.shape[1]
        before = self._history[0][1].shape[1] if self._history else width
        check(width == before, f"a reward had {before} values and now has {width}. Call clear()")
        keys = identities(prompts)
        self._seen.update(keys)
        numbers = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys])
        self._history.append((numbers, values))

        touched, prompt = np.unique(numbers, return_inverse=True)
        positions, flat = np.arange(width), values.ravel()
        cell = (prompt[:, None] * width + positions).ravel()
        stats = Stats(flat, cell, len(touched) * width)
        self._merge(stats, (touched[:, None] * width + positions).ravel())
        std = None
        if self._global_std:
            std = Stats(flat, cell % width, width).std(self._estimator.ddof)
        series = Series(columns.ADVANTAGE, flat, cell, stats, width)
        return estimate(series, self._estimator, std).reshape(given.shape)

    def _merge(self, stats: Stats, cells: np.ndarray) -> None:
        """Adds the history to the statistics, and remembers the sum (Chan's formulas)."""
        if cells[-1] >= self._sums.shape[1]:
            self._sums = np.pad(self._sums, ((0, 0), (0, cells[-1] + 1)))
        size, mean, spread = self._sums[:, cells]
        total = size + stats.size
        shift, share = np.nan_to_num(stats.mean - mean), stats.size / np.maximum(total, 1)
        stats.size, stats.mean = total, mean + shift * share
        stats.spread += spread + shift**2 * size * share
        self._sums[:, cells] = stats.size, stats.mean, stats.spread


def _as_array(rewards: Any) -> np.ndarray:
    if isinstance(rewards, torch.Tensor):
        rewards = rewards.detach().cpu().double().numpy()
    try:
        given = np.asarray(rewards, np.float64)
    except (TypeError, ValueError):
        given = np.zeros(())
    if given.ndim not in (1, 2):
        raise UserError("rewards is a list of numbers, or of vectors of one length")
    return given
