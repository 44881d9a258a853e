"""What a reward process and the pool say to each other."""

import os
import pickle
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from rollsift.errors import UserError
from rollsift.machine import VISIBLE_GPUS
from rollsift.rewards.function.shipping import Unpacked
from rollsift.rewards.results import Failure
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    from rollsift.rewards.reward import CalledReward

# Fields that stand for the input's own columns: COLUMN followed by a name, and all of them.
COLUMN, EVERY_COLUMN = "column ", "every column"


class Setup(NamedTuple):
    """What a reward process is told when it starts."""

    rewards: tuple["CalledReward", ...]
    settings: ScoreSettings
    path: tuple[str, ...]  # where the launcher finds its modules
    memory: int
    device: str = "cpu"
    slot: int = 0  # which of the machine's processes this is
    check_only: bool = False  # nothing will be called, so what is slow to load is left out
    shipped: Unpacked | None = None  # the user's code, on a worker that was sent it
    code: tuple[tuple[str, str], ...] = ()  # the users' code, from when the run was planned
    storage: tuple[tuple[str, Any], ...] = ()  # fsspec's configuration
    prints_to: int = 1  # the descriptor that gets all its output

    @property
    def own_device(self) -> str:
        """The device of this reward process, whose own GPU is the first of any that are listed."""
        number = 0 if VISIBLE_GPUS in os.environ else self.slot
        return f"cuda:{number}" if self.device == "cuda" else "cpu"


class Takes(Enum):
    """What one call is given."""

    ONE_ROLLOUT = auto()
    WHOLE_GROUPS = auto()
    SIMILAR_LENGTHS = auto()
    MEDIA = auto()  # pictures or clips, with those of a prompt together


class Needs(NamedTuple):
    """What a reward wants to be called with.

    The fields are "prompt", "response", "ground_truth", "data_source" and "extra_info"; `COLUMN`
    and a name, for any other column; and the forms that `inputs.Inputs` has a method for.
    """

    fields: tuple[str, ...]
    takes: Takes = Takes.ONE_ROLLOUT
    required: tuple[str, ...] = ()  # columns without which a call is pointless; "a|b" is either
    kwargs: tuple[str, ...] = ()  # the entries of --reward_kwargs that it accepted
    code: tuple[tuple[str, str], ...] = ()  # its `users_code`
    homes: tuple[tuple[str, str], ...] = ()  # the user's top-level modules, and their folders
    awaits: bool = False  # it is `async`, so it needs no core for most of a call
    on_device: bool = False  # a function that was given the run's device
    names_gold: bool = False  # a function has a parameter for the ground truth, with no default


class Caller(NamedTuple):
    """`call` takes a dict of the fields' values, and returns what a verl function does.

    Unless it takes one rollout, the values are lists, and so is the result, in which an exception
    stands for the failure of one rollout.
    """

    needs: Needs
    call: Callable[[dict[str, Any]], Any]
    # Loads what a chunk of rollouts turns out to need, before their time starts.
    prepare: Callable[[dict[str, list[Any]]], None] | None = None


class Mishap(NamedTuple):
    """A call that gave no results."""

    call: int  # the one that was running, or IDLE, or LOADING
    failure: Failure
    seconds: float = 0.0
    fatal: bool = True  # the process is gone
    out_of_memory: bool = False


def cannot_load(rewards: Sequence["CalledReward"], cause: str) -> UserError:
    verb = "imported" if rewards[0].is_users_code else "loaded"
    which = " or ".join(map(str, rewards))
    return UserError(f"the reward {which} cannot be {verb}: {' '.join(cause.split())}")


def send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
