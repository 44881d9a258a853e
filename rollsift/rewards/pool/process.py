"""The pool's handle on one reward process."""

import contextlib
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from typing import Any

from rollsift import installation
from rollsift.data.reasons import Reason
from rollsift.errors import RunError, UserError
from rollsift.machine import gpus_in_turn
from rollsift.rewards.function import pickling
from rollsift.rewards.pool.clock import IDLE
from rollsift.rewards.pool.protocol import FailedCall, cannot_load, send
from rollsift.rewards.pool.result_buffer import ResultBuffer
from rollsift.rewards.results import CallResult, Failure
from rollsift.rewards.reward import Needs, Setup

_TIME_TO_EXIT = 1.0
# A fork would inherit held locks, and multiprocessing's spawn would import Beam again.
# -P keeps the working folder, where there may be a select.py, from shadowing Python's modules.
_START = (
    "import sys; sys.path.append(sys.argv.pop()); "
    "from rollsift.rewards.pool.worker import main; main()"
)


class RewardProcess:
    """A handle on a reward process, which starts at once.

    `load` then gives it its rewards, and `run` its rollouts.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.calls = 0
        self._results = ResultBuffer()
        (tasks_in, tasks_out), (replies_in, replies_out) = os.pipe(), os.pipe()
        theirs = (tasks_in, replies_out, self._results.fd)
        home = str(installation.PACKAGE.parent)
        may_use_a_gpu = setup.device == "cuda" or any(r.is_users_code for r in setup.rewards)
        gpus = gpus_in_turn(setup.slot) if setup.slot and may_use_a_gpu else {}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START, *map(str, theirs), home],
            stdin=subprocess.PIPE,
            stdout=setup.prints_to,
            stderr=subprocess.STDOUT,  # the command hides its own, which is full of Beam's noise
            env=os.environ | gpus,
            pass_fds=theirs,
            start_new_session=True,  # Ctrl-C is for the pool to handle; it is no reward's failure
        )
        os.close(tasks_in)
        os.close(replies_out)
        self._tasks, self._replies = os.fdopen(tasks_out, "wb"), os.fdopen(replies_in, "rb")

    def load(self) -> list[Needs]:
        """Gives the process its rewards, and waits for their imports."""
        setup = self._setup
        # The supervisor gets none of the user's objects, which would import the user's code.
        bare = setup._replace(
            rewards=(), code=(), settings=replace(setup.settings, reward_kwargs={})
        )
        try:
            whole = pickling.dumps(setup)
        except Exception as error:
            raise UserError(f"--reward_kwargs cannot be sent to another process: {error}") from None
        reply = self._ask((bare, whole))
        if isinstance(reply, FailedCall):
            raise cannot_load(self._setup.rewards, reply.failure.detail)
        if isinstance(reply, UserError):
            raise UserError(self._as_at_home(str(reply)))
        return reply

    def run(
        self, reward: int, fields: dict[str, list[Any]]
    ) -> tuple[list[CallResult], FailedCall | None]:
        """Returns the results of the first rows, and what befell the next call, if anything."""
        failed_call = self._ask((reward, fields))
        if isinstance(failed_call, UserError):  # about the code, and not about a rollout
            raise RunError(self._as_at_home(str(failed_call)))
        results = self._results.take_all()
        self.calls += len(results)
        if self._setup.shipped:
            results = [self._renamed(result) if result.failure else result for result in results]
            failed_call = failed_call and self._renamed(failed_call)
        return results, failed_call

    def _renamed(self, failed: Any) -> Any:
        return failed._replace(failure=Failure(*map(self._as_at_home, failed.failure)))

    def _as_at_home(self, text: str) -> str:
        """Names the user's files as the user knows them, whichever worker has a copy."""
        return self._setup.shipped.as_at_home(text) if self._setup.shipped else text

    def _ask(self, message: Any) -> Any:
        with contextlib.suppress(BrokenPipeError):  # the reply says why
            send(self._tasks, message)
        try:
            return pickle.load(self._replies)
        except EOFError:
            return FailedCall(
                IDLE, Failure(Reason.REWARD_CRASH, "killed", "its process was killed")
            )

    def kill(self) -> None:
        """Has the process killed. Any thread may call this."""
        assert self._process.stdin
        # A trainer's forked loader workers hold the pipe too, so closing it is not enough.
        with contextlib.suppress(BrokenPipeError, ValueError), self._process.stdin as pipe:
            pipe.write(b".")

    def close(self) -> None:
        """Gives the reward a moment to flush its own files, and waits until nothing is left."""
        with contextlib.suppress(BrokenPipeError):
            self._tasks.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_TIME_TO_EXIT)
        self.kill()
        self._process.wait()
        self._replies.close()
        self._results.close()


def is_reward_process() -> bool:
    return _START in sys.orig_argv


def check_loadable(setup: Setup) -> list[Needs]:
    with contextlib.closing(RewardProcess(setup)) as process:
        return process.load()
