"""Makes a reward ready to be called. This runs in a reward process."""

import importlib
from collections.abc import Sequence
from dataclasses import replace

from rollsift.errors import UserError
from rollsift.rewards.function.importing import own_code
from rollsift.rewards.function.shipping import homes_of_imports
from rollsift.rewards.pool.protocol import Caller, Setup
from rollsift.rewards.results import failure_of
from rollsift.rewards.reward import Form, Reward

# Each has `make_caller`, and is imported only for a reward of its form.
_MODULES = {
    Form.FUNCTION: "function.styles",
    Form.BUILT_IN: "built_in",
    Form.MODEL: "models.caller",
    Form.SERVER: "server",
}


def load(reward: Reward, setup: Setup) -> Caller:
    if setup.shipped and reward.form == Form.FUNCTION:
        reward = replace(reward, target=setup.shipped.target(reward.target))
    try:
        module = importlib.import_module(f"{__package__}.{_MODULES[reward.form]}")
        caller = module.make_caller(reward, setup)
        if reward.form != Form.FUNCTION or not setup.check_only:
            return caller
        code, homes = own_code(reward.target), homes_of_imports(reward.target)
        return caller._replace(needs=caller.needs._replace(code=code, homes=homes))
    except UserError:
        raise
    except BaseException as error:
        raise cannot_load([reward], failure_of(error).detail) from None


def cannot_load(rewards: Sequence[Reward], cause: str) -> UserError:
    verb = "imported" if rewards[0].form == Form.FUNCTION else "loaded"
    which = " or ".join(map(str, rewards))
    return UserError(f"the reward {which} cannot be {verb}: {' '.join(cause.split())}")
