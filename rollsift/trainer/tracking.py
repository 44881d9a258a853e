"""Advantages against all the rewards that each prompt has had."""

from collections.abc import Mapping
from functools import reduce
from numbers import Real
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

_ALONE = "reward"  # the name of rewards that are not given in a dict


class PromptTracker:
    """Each prompt's rewards so far, against which new ones become advantages, as in flow-GRPO.

    An update takes time in proportion to its own size, however long the history is.

    Args:
        estimator: any that `--estimator` takes. "gdpo" scales its sum over an update's rewards.
        global_std: divide by the std of an update's rewards, and not by the prompt's.
        reward_weights: by name, for a dict of rewards. A reward that is not named weighs 1.

    Example:
        advantages = PromptTracker().update(["a cat", "a cat"], [0.2, 0.9])
    """

    def __init__(
        self,
        estimator: str = "flow_grpo",
        *,
        global_std: bool = False,
        reward_weights: Mapping[str, float] | None = None,
    ) -> None:
        AdvantageSettings(estimator=estimator, global_std=global_std)
        self._estimator, self._global_std = ESTIMATORS[estimator], global_std
        weights = {} if reward_weights is None else reward_weights
        check(
            isinstance(weights, Mapping)
            and all(isinstance(w, Real) and np.isfinite(float(w)) for w in weights.values()),
            f"reward_weights is a dict of finite numbers, by the rewards' names, not {weights!r}",
        )
        self._weights = dict(weights)
        self._seen: set[int] = set()
        self.clear()

    def clear(self) -> None:
        """Forgets the rewards. `prompts_seen` stays."""
        self._numbers: dict[int, int] = {}
        self._history: list[tuple[np.ndarray, np.ndarray]] = []  # prompts' numbers, and rewards
        self._names: list[str] = []  # of the rewards in the history
        self._sums = np.zeros((3, 0))  # size, mean and spread, for each position of each prompt

    def update(self, prompts: Any, rewards: Any) -> Any:
        """Returns the advantages of these rewards, each of which is a number or a vector.

        The advantages have the rewards' shape: a tensor for a tensor, and else a NumPy array. A
        None, NaN or infinity takes no part and gets NaN, which `select_top_bottom` never keeps.

        `rewards` may be a dict of several by name, which are weighed as `rollsift run` weighs them.
        There a None is a reward that does not apply, and a NaN or infinity fails its rollout.
        """
        named = dict(rewards) if isinstance(rewards, Mapping) else {_ALONE: rewards}
        check(bool(named), "the dict of rewards is empty")
        check(not isinstance(prompts, str), "prompts is a list, with one for each reward")
        unknown = ", ".join(map(repr, self._weights.keys() - named.keys()))
        check(not unknown, f"reward_weights names {unknown}, which the dict of rewards must have")
        names = sorted(named, key=str)
        parts, shape = _side_by_side({name: named[name] for name in names}, len(prompts))
        found = self._advantages(prompts, names, parts) if parts.size else np.zeros(shape)
        advantages = found.reshape(shape)
        given = [each for each in named.values() if isinstance(each, torch.Tensor)]
        if not given:
            return advantages
        kinds = [each.dtype for each in given if each.is_floating_point()] or [torch.float32]
        return torch.from_numpy(advantages).to(given[0].device, reduce(torch.promote_types, kinds))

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
        """Returns the mean over prompts of the mean of each one's top `percent`% of rewards.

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

    def _advantages(self, prompts: Any, names: list[str], parts: np.ndarray) -> np.ndarray:
        """Returns rollouts x positions, given `parts` as rollouts x rewards x positions."""
        count, _, width = parts.shape
        if self._history:
            before = self._history[0][1].shape[1]
            check(
                width == before, f"a reward had {before} values and now has {width}. Call clear()"
            )
            same = names == self._names or not self._estimator.decoupled
            check(same, f"the rewards were {self._names} and now are {names}. Call clear()")
        keys, self._names = identities(prompts), names
        self._seen.update(keys)
        numbers = np.array([self._numbers.setdefault(key, len(self._numbers)) for key in keys])
        weights = np.array([[self._weights.get(name, 1)] for name in names], np.float64)

        def weighed(values: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(parts).all(1), np.nan, np.nansum(values * weights, 1))

        self._history.append((numbers, total := weighed(parts)))
        if not self._estimator.decoupled:
            return self._normalised(numbers, total)
        total = weighed(self._normalised(numbers, parts.reshape(count, -1)).reshape(parts.shape))
        if not self._estimator.whitened:
            return total
        # The sum's mean over each prompt's history is 0, so its spread is measured from there.
        size = np.maximum((~np.isnan(total)).sum(0) - self._estimator.ddof, 1)
        return total / (np.sqrt(np.nansum(total**2, 0) / size) + self._estimator.epsilon)

    def _normalised(self, numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns each column's advantages against its own history, to which it adds them."""
        width = values.shape[1]
        touched, prompt = np.unique(numbers, return_inverse=True)
        positions, flat = np.arange(width), values.ravel()
        cell = (prompt[:, None] * width + positions).ravel()
        stats = Stats(flat, cell, len(touched) * width)
        self._merge(stats, (touched[:, None] * width + positions).ravel())
        std = None
        if self._global_std:
            std = Stats(flat, cell % width, width).std(self._estimator.ddof)
        series = Series(columns.ADVANTAGE, flat, cell, stats, width)
        return estimate(series, self._estimator, std).reshape(values.shape)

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


def _side_by_side(named: dict[str, Any], count: int) -> tuple[np.ndarray, tuple[int, ...]]:
    """Returns rollouts x rewards x positions, and the shape that the advantages take.

    A number counts at every position. NaN marks a reward that does not apply, and all the rewards
    of a rollout for which one failed.
    """
    arrays = [_as_array(name, rewards, count) for name, rewards in named.items()]
    shapes = {array.shape for array in arrays if array.ndim == 2}
    check(len(shapes) < 2, f"the vectors of these rewards differ in length: {sorted(shapes)}")
    parts = np.stack(np.broadcast_arrays(*(a if a.ndim == 2 else a[:, None] for a in arrays)), 1)
    failed = np.isinf(parts).any(1, keepdims=True)
    return np.where(failed, np.nan, parts), shapes.pop() if shapes else (count,)


def _as_array(name: str, rewards: Any, count: int) -> np.ndarray:
    """Returns float64, with NaN for a None, and infinity for any value that is no score."""
    if isinstance(rewards, torch.Tensor):
        rewards = rewards.detach().cpu().double().numpy()
    try:
        given = np.asarray(rewards, np.float64)
    except (TypeError, ValueError):
        given = np.zeros(())
    label = "rewards" if name == _ALONE else f"rewards[{name!r}]"
    if given.ndim not in (1, 2):
        raise UserError(f"{label} is a list of numbers, or of vectors of one length")
    check(len(given) == count, f"{count:,} prompts have {len(given):,} {label}")
    if (is_score := np.abs(given) <= LARGEST_SCORE).all():
        return given
    is_none = np.asarray(rewards, object) == np.array(None)
    return np.where(is_score | is_none, given, np.inf)
