"""A reward process. It forks at once: the child calls the rewards, and the parent watches it."""

import marshal
import mmap
import os
import pickle
import signal
import sys
import time
from typing import IO, Any

from rollsift.errors import UserError
from rollsift.transforms.rewards import supervisor
from rollsift.transforms.rewards.calling import Caller
from rollsift.transforms.rewards.protocol import CALL, IDLE, LOADING, STARTED, Setup, send

_TURN = 0.25  # seconds; the rest of a chunk then goes back, for any free worker to take


def main() -> None:
    tasks_fd, replies_fd, results_fd = map(int, sys.argv[1:])
    for fd in (tasks_fd, replies_fd, results_fd):
        os.set_inheritable(fd, False)
    with open(tasks_fd, "rb") as tasks, open(replies_fd, "wb") as replies:
        setup: Setup = pickle.load(tasks)
        stamp = memoryview(mmap.mmap(-1, 16)).cast("d")
        stamp[STARTED], stamp[CALL] = time.monotonic(), LOADING
        supervisor.adopt_orphans()
        child = os.fork()
        if child:
            tasks.close()
            ending = supervisor.watch(child, stamp, setup)
            if ending:
                send(replies, ending)
            os._exit(0)
        supervisor.tie_to_parent()
        _serve(setup, tasks, replies, results_fd, stamp)


def _serve(setup: Setup, tasks: IO[bytes], replies: IO[bytes], results: int, stamp: Any) -> None:
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    del sys.argv[1:]
    sys.path += [folder for folder in setup.path if folder not in sys.path]
    try:
        callers = [Caller(function) for function in setup.functions]
    except UserError as error:
        send(replies, error)
        return
    stamp[CALL] = IDLE
    send(replies, [caller.fields for caller in callers])
    pid = os.getpid()
    while True:
        try:
            reward, arguments = pickle.load(tasks)
        except EOFError:
            return
        call, began = callers[reward], time.monotonic()
        for index, row in enumerate(zip(*arguments, strict=True)):
            now = time.monotonic()
            if index and now - began > _TURN:
                break
            stamp[STARTED] = now
            stamp[CALL] = index
            result = call(row)
            signal.alarm(0)  # one that the reward left running would hit the next rollout
            if os.getpid() != pid:  # the reward forked, and this is its copy
                os._exit(0)
            # Each result is saved at once, so that a kill loses none, and wakes nobody.
            os.write(results, marshal.dumps(result.pack()))
        stamp[CALL] = IDLE
        send(replies, None)


if __name__ == "__main__":
    main()
