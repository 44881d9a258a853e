"""Turns the settings' rewards into objects of their kinds."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from rollsift import registry
from rollsift.errors import UserError
from rollsift.rewards.function.reward import Function, of_callable
from rollsift.rewards.overlong import Overlong
from rollsift.rewards.reward import Reward
from rollsift.settings.flags import check
from rollsift.settings.score import RewardSpec, ScoreSettings


def parse_rewards(
    specs: Sequence[tuple[str | None, RewardSpec]], settings: ScoreSettings
) -> list[Reward]:
    rewards: list[Reward] = []
    by_name = settings.named_weights()
    weights: Any = chain(() if by_name else settings.reward_weights, repeat(1.0))
    for (name, spec), weight in zip(specs, weights, strict=False):
        reward = parse_reward(spec) if isinstance(spec, str) else of_callable(spec)
        if not name and reward.name == "lambda" and any(r.name == "lambda" for r in rewards):
            name = f"lambda_{len(rewards) + 1}"
        name = name or reward.name
        rewards.append(replace(reward, name=name, weight=by_name.get(name, weight)))
    if rewards and settings.overlong_limit:
        rewards.append(Overlong("overlong", "overlong"))
    names = [reward.name for reward in rewards]
    how = "--reward NAME=SPEC, or in Python reward={NAME: SPEC}"
    for name in names:
        check(names.count(name) == 1, f"two rewards are named {name!r}. Name one of them: {how}")
    check("status" not in names, f"a reward cannot be named 'status'. Name it: {how}")
    if sum(reward.is_vector for reward in rewards) > 1:
        raise UserError("only one reward can be a vector:")
    given = settings.reward_kwargs
    own = {name: given[name] for name in names if isinstance(given.get(name), dict)}
    shared = {key: value for key, value in given.items() if key not in own}
    return [reward.with_kwargs(shared | own.get(reward.name, {})) for reward in rewards]


def parse_reward(spec: str) -> Reward:
    named = re.match(r"([\w-]+)=", spec)
    # A folder may be called step=3.
    if named and os.path.isfile(spec.rpartition(":")[0]):
        named = None
    spec = spec[named.end() :] if named else spec
    kind = _kind_of(spec)
    target, usual_name = kind.parse(spec)
    return kind(named[1] if named else usual_name, target)


def _kind_of(spec: str) -> type[Reward]:
    for written, row in registry.REWARDS.items():
        prefix = written.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
        if written.endswith(":URL") and "://" not in spec:  # then it is a module's function
            continue
        if spec == written if ":" not in written else spec.startswith(prefix) and spec != prefix:
            return registry.resolve(row)
    return Function
