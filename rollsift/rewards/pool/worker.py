"""A reward process. It forks at once: the child calls the rewards, and the parent watches it."""

import mmap
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from itertools import repeat
from typing import IO, Any

from rollsift.errors import UserError
from rollsift.rewards.function.versions import ImportWatch
from rollsift.rewards.pool import clock, supervisor
from rollsift.rewards.pool.clock import CALL, IDLE, LOADING, STARTED
from rollsift.rewards.pool.protocol import FailedCall, cannot_load, send
from rollsift.rewards.pool.result_buffer import ResultBuffer
from rollsift.rewards.results import (
    LARGEST_SCORE,
    CallResult,
    Failure,
    failure_of,
    one_for_each,
    result_of,
)
from rollsift.rewards.reward import CalledReward, Caller, Setup, Takes
from rollsift.run_state import adopt_storage_options

_PLAIN = (float, int, bool)
_TURN = 0.25  # seconds; the rest of a chunk then goes back, for any free worker to take


def main() -> None:
    tasks_fd, replies_fd, results_fd = map(int, sys.argv[1:])
    for fd in (tasks_fd, replies_fd, results_fd):
        os.set_inheritable(fd, False)
    with open(tasks_fd, "rb") as tasks, open(replies_fd, "wb") as replies:
        if not tasks.peek(1):
            return
        setup, whole = pickle.load(tasks)
        stamp = memoryview(mmap.mmap(-1, 24)).cast("d")
        stamp[STARTED], stamp[CALL] = time.monotonic(), LOADING
        supervisor.adopt_orphans()
        child = os.fork()
        if child:
            tasks.close()
            if failed_call := supervisor.watch(child, stamp, setup):
                send(replies, failed_call)
            os._exit(0)
        supervisor.tie_to_parent()
        clock.attach(stamp)
        _serve(setup, whole, tasks, replies, ResultBuffer(results_fd), stamp)


def _serve(
    setup: Setup,
    whole: bytes,
    tasks: IO[bytes],
    replies: IO[bytes],
    results: ResultBuffer,
    stamp: Any,
) -> None:
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    del sys.argv[1:]
    sys.path += [folder for folder in setup.path if folder not in sys.path]
    if setup.shipped:
        sys.meta_path.insert(0, setup.shipped)
    setup = pickle.loads(whole)
    adopt_storage_options(dict(setup.storage))
    imports = ImportWatch(dict(setup.code))
    try:
        callers = [load(reward, setup) for reward in setup.rewards]
        imports.check()
    except UserError as error:
        send(replies, error)
        return
    stamp[CALL] = IDLE
    send(replies, [caller.needs for caller in callers])
    while True:
        try:
            reward, fields = pickle.load(tasks)
        except EOFError:
            return
        caller = callers[reward]
        if caller.prepare:
            stamp[STARTED], stamp[CALL] = time.monotonic(), LOADING
            caller.prepare(fields)
        serve = _call_each if caller.needs.takes == Takes.ONE_ROLLOUT else _call_once
        failed_call = serve(caller, fields, results, stamp)
        stamp[CALL] = IDLE
        try:
            imports.check()
        except UserError as error:
            send(replies, error)
            return
        send(replies, failed_call)


def load(reward: CalledReward, setup: Setup) -> Caller:
    try:
        caller = reward.load(setup)
        code = tuple(reward.users_code().items()) if setup.check_only else ()
        return caller._replace(needs=caller.needs._replace(code=code))
    except UserError:
        raise
    except BaseException as error:
        raise cannot_load([reward], failure_of(error).detail) from None


def _call_each(
    caller: Caller, fields: dict[str, list[Any]], results: ResultBuffer, stamp: Any
) -> FailedCall | None:
    end, call = time.monotonic() + _TURN, caller.call
    rows = map(dict, map(zip, repeat(list(fields)), zip(*fields.values(), strict=True)))
    for index, row in enumerate(rows):
        value, failure, seconds = _guarded(call, row, stamp, index)
        if type(value) in _PLAIN and abs(value) <= LARGEST_SCORE:
            results.put_score(index, value, seconds)
        elif failure and failure.spoils_the_process():
            # A device reports an error late, so an earlier call may have caused it.
            return FailedCall(IDLE, failure, seconds)
        else:
            results.put(
                index, [CallResult(failure=failure) if failure else result_of(value)], seconds
            )
        if stamp[STARTED] + seconds > end:
            break
    return None


def _call_once(
    caller: Caller, fields: dict[str, list[Any]], results: ResultBuffer, stamp: Any
) -> FailedCall | None:
    rollouts = len(next(iter(fields.values())))
    values, failure, seconds = _guarded(
        lambda f: one_for_each(caller.call(f), rollouts), fields, stamp, 0
    )
    if failure:
        return FailedCall(0, failure, seconds, fatal=failure.spoils_the_process())
    results.put(0, list(map(result_of, values)), seconds / rollouts)
    return None


def _guarded(
    call: Callable[[dict[str, Any]], Any], fields: dict[str, Any], stamp: Any, index: int
) -> tuple[Any, Failure | None, float]:
    value, failure, pid = None, None, os.getpid()
    stamp[STARTED] = time.monotonic()
    stamp[CALL] = index
    try:
        value = call(fields)
    except BaseException as error:  # sys.exit() in a reward ends only its own rollout
        failure = failure_of(error)
    signal.alarm(0)  # one that the reward left running would hit the next rollout
    if os.getpid() != pid:  # the reward forked, and this is its copy
        os._exit(0)
    return value, failure, time.monotonic() - stamp[STARTED]
