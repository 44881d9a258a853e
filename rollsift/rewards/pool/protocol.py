"""What a reward process and the pool say to each other."""

import pickle
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from rollsift.errors import UserError
from rollsift.rewards.results import Failure
from rollsift.rewards.reward import CalledReward


class FailedCall(NamedTuple):
    """A call that gave no results."""

    call: int  # the one that was running, or IDLE, or LOADING
    failure: Failure
    seconds: float = 0.0
    fatal: bool = True  # the process is gone
    out_of_memory: bool = False


def cannot_load(rewards: Sequence[CalledReward], cause: str) -> UserError:
    verb = "imported" if rewards[0].is_users_code else "loaded"
    which = " or ".join(map(str, rewards))
    return UserError(f"the reward {which} cannot be {verb}: {' '.join(cause.split())}")


def send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
