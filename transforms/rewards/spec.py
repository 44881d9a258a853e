"""What a --reward names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rollsift.errors import UserError

_FORMS = "column:FIELD, vector:FIELD, file.py:function or package.module:function"


@dataclass(frozen=True)
class Stored:
    field: str
    vector: bool = False

    def __str__(self) -> str:
        return f"{'vector' if self.vector else 'column'}:{self.field}"


@dataclass(frozen=True)
class Function:
    module: str  # a file's absolute path, or a module's name
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


@dataclass(frozen=True)
class Reward:
    name: str
    source: Stored | Function
    weight: float = 1.0


def parse_rewards(specs: Sequence[str], weights: Sequence[float]) -> list[Reward]:
    rewards: list[Reward] = []
    for spec, weight in zip(specs, weights or [1.0] * len(specs), strict=False):
        reward = parse_reward(spec, weight)
        if any(reward.name == other.name for other in rewards):
            raise UserError(
                f"two rewards are named {reward.name!r}. Name one of them: --reward NAME=SPEC"
            )
        rewards.append(reward)
    if sum(isinstance(r.source, Stored) and r.source.vector for r in rewards) > 1:
        raise UserError("only one reward can be a vector:")
    return rewards


def parse_reward(spec: str, weight: float) -> Reward:
    named = re.match(r"([\w-]+)=", spec)
    # A folder may be called step=3.
    if named and os.path.isfile(spec.rpartition(":")[0]):
        named = None
    source = _parse_source(spec[named.end() :] if named else spec)
    default = source.field if isinstance(source, Stored) else source.name
    name = named[1] if named else re.sub(r"\W+", "_", default.rpartition(".")[2].strip())
    if name == "status":
        raise UserError("a reward cannot be named 'status'. Name it: --reward NAME=SPEC")
    return Reward(name, source, weight)


def _parse_source(spec: str) -> Stored | Function:
    kind, _, field = spec.partition(":")
    if kind in ("column", "vector") and field:
        return Stored(field, vector=kind == "vector")
    module, _, name = spec.rpartition(":")
    if module.endswith(".py") and name:
        path = os.path.abspath(os.path.expanduser(module))
        if not os.path.isfile(path):
            raise UserError(f"the reward file {module} does not exist")
        return Function(path, name)
    if re.fullmatch(r"[\w.]+", module) and name:
        return Function(module, name)
    hint = f" Add the function's name, as in {spec}:compute_score" if spec.endswith(".py") else ""
    raise UserError(f"--reward {spec!r} is none of {_FORMS}.{hint}")
