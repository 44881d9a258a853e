"""What a reward process and the pool say to each other."""

import pickle
from typing import IO, Any, NamedTuple

from rollsift.transforms.rewards.spec import Function

# The stamp is shared memory: which call of the chunk is running, and since when.
CALL, STARTED = 0, 1
IDLE, LOADING = -1, -2


class Setup(NamedTuple):
    functions: tuple[Function, ...]
    path: tuple[str, ...]  # where the launcher finds its modules
    timeout: float
    memory: int


class Ending(NamedTuple):
    """Why a worker is gone."""

    call: int  # the one that was running, or IDLE, or LOADING
    reason: str
    detail: str
    out_of_memory: bool = False


def send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()
