"""What a --reward names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from rollsift.errors import UserError
from rollsift.redaction import redact
from rollsift.settings.stages import BUILT_IN_REWARDS, REWARD_FORMS, ScoreSettings

OVERLONG = "overlong"


class Form(Enum):
    COLUMN = auto()
    VECTOR = auto()
    PENALTY = auto()
    FUNCTION = auto()
    BUILT_IN = auto()
    MODEL = auto()
    SERVER = auto()


_PREFIXES = {Form.COLUMN: "column:", Form.VECTOR: "vector:", Form.MODEL: "model:"}


@dataclass(frozen=True)
class Reward:
    name: str
    form: Form
    target: str  # a field, MODULE:FUNCTION with any file's path absolute, a name, or an address
    weight: float = 1.0
    kwargs: dict[str, Any] = field(default_factory=dict, compare=False)  # offered to it

    def __str__(self) -> str:
        return _PREFIXES.get(self.form, "") + redact(self.target)

    @property
    def is_called(self) -> bool:
        return self.form not in (Form.COLUMN, Form.VECTOR, Form.PENALTY)

    def is_built_in(self, *names: str) -> bool:
        return self.form == Form.BUILT_IN and self.target in names


def parse_rewards(specs: Sequence[str], settings: ScoreSettings) -> list[Reward]:
    if not specs:  # the rewards are then chosen from the rows
        return []
    weights = settings.reward_weights or [1.0] * len(specs)
    rewards = [_parse(spec, weight) for spec, weight in zip(specs, weights, strict=True)]
    if settings.overlong_limit:
        rewards.append(Reward(OVERLONG, Form.PENALTY, OVERLONG))
    names = [reward.name for reward in rewards]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"two rewards are named {name!r}. Name one of them: --reward NAME=SPEC")
    if "status" in names:
        raise UserError("a reward cannot be named 'status'. Name it: --reward NAME=SPEC")
    if sum(reward.form == Form.VECTOR for reward in rewards) > 1:
        raise UserError("only one reward can be a vector:")
    given = settings.reward_kwargs
    own = {name: given[name] for name in names if isinstance(given.get(name), dict)}
    shared = {key: value for key, value in given.items() if key not in own}
    return [replace(reward, kwargs=shared | own.get(reward.name, {})) for reward in rewards]


def models_of(settings: ScoreSettings) -> list[tuple[str, str]]:
    """What the workers load by a name or from a folder, and what each is to the user."""
    found = [("--tokenizer", settings.tokenizer)] if settings.tokenizer else []
    for reward in parse_rewards(settings.reward, settings):
        if reward.form == Form.MODEL:
            found.append(("the reward model", reward.target))
            if root := reward.kwargs.get("media_root"):
                found.append(("the media_root", str(root)))
    return found


def servers_of(settings: ScoreSettings) -> list[tuple[str, str]]:
    rewards = parse_rewards(settings.reward, settings)
    return [("the reward server", r.target) for r in rewards if r.form == Form.SERVER]


def _parse(spec: str, weight: float) -> Reward:
    named = re.match(r"([\w-]+)=", spec)
    # A folder may be called step=3.
    if named and os.path.isfile(spec.rpartition(":")[0]):
        named = None
    form, target, default = _parse_source(spec[named.end() :] if named else spec)
    name = named[1] if named else re.sub(r"\W+", "_", default.rpartition(".")[2].strip())
    return Reward(name, form, target, weight)


def _parse_source(spec: str) -> tuple[Form, str, str]:
    """The form, the target, and the default name."""
    if spec in BUILT_IN_REWARDS:
        return Form.BUILT_IN, spec, spec
    if spec.startswith(("http://", "https://")):
        return Form.SERVER, spec, "http"
    for form, prefix in _PREFIXES.items():
        if spec.startswith(prefix) and (target := spec.removeprefix(prefix)):
            if form == Form.MODEL:  # after the prefix, no shell expands a ~
                return form, os.path.expanduser(target), "rm"
            return form, target, target
    module, _, name = spec.rpartition(":")
    if module.endswith(".py") and name:
        path = os.path.abspath(os.path.expanduser(module))
        if not os.path.isfile(path):
            raise UserError(f"the reward file {module} does not exist")
        return Form.FUNCTION, f"{path}:{name}", name
    if re.fullmatch(r"[\w.]+", module) and name:
        return Form.FUNCTION, spec, name
    hint = f" Add the function's name, as in {spec}:compute_score" if spec.endswith(".py") else ""
    if spec == OVERLONG:
        hint = " The overlong penalty is set by --overlong_limit"
    raise UserError(f"--reward {redact(spec)!r} is none of {REWARD_FORMS}.{hint}")
