"""The `code` reward: the share of its tests that a response's program passes.

The program and the judge run in two sandboxes joined by a pair of pipes. Only the judge has the
tests, and only the judge reports to this process.
"""

import contextlib
from typing import Any

from rollsift.errors import UserError
from rollsift.rewards.pool import clock

from . import helpers, limits, response, suites
from .sandbox import HarnessError, SandboxError, close_servers, pipe, start


class OutOfTime(Exception):
    """The program took longer than it may."""


def grade(
    solution_str: str,
    ground_truth: Any = None,
    *,
    prompt: Any = None,
    test: Any = None,
    entry_point: str | None = None,
    data_source: Any = None,
    code_timeout: float | None = None,
    memory: int = limits.MEMORY_BYTES,
    sandbox: bool = True,
) -> float:
    """Returns the share of tests passed, or 0 if the program crashes.

    Raises `OutOfTime` if it takes over `code_timeout` for a pair of input and output, or
    for a whole suite in Python, and `UnreadableTests` or
    `HarnessError` when the fault is not the program's.
    """
    stub = response.stub_of(prompt)
    suite = suites.read_suite(ground_truth, test, entry_point, stub, prompt, data_source)
    sources = response.program_of(solution_str or "", stub, suite.names)
    if not sources:
        return 0.0
    try:
        return _share_passed(suite, sources, code_timeout or suite.runner.seconds, sandbox, memory)
    except SandboxError as error:
        raise SandboxError(_explain(error) if sandbox else f"Python failed: {error}") from error


def check_sandbox() -> None:
    """Raises `UserError` unless a correct program can be graded in the sandbox."""
    suite = suites.read_suite({"inputs": ["1"], "outputs": ["1"]}, None, None, "")
    try:
        if not _share_passed(suite, ["import random; print(input())"], 30.0, sandboxed=True):
            raise SandboxError("a correct program failed in it")
    except (HarnessError, OutOfTime) as error:
        raise UserError(_explain(error)) from error
    finally:
        close_servers()


def _share_passed(
    suite: suites.Suite,
    sources: list[str],
    seconds: float,
    sandboxed: bool,
    memory: int = limits.MEMORY_BYTES,
) -> float:
    python = str(suite.tests) if suite.kind in ("assertions", "pytest") else ""
    job = {"sources": sources, "memory": memory, "nodes": helpers.NODES in python, **vars(suite)}
    with_pytest = suite.kind == "pytest" or "pytest" in python
    with contextlib.ExitStack() as stack:
        # Closed here once handed over, so that each side notices when the other dies.
        with pipe() as requests, pipe() as replies:
            host = stack.enter_context(start("host", (requests[0], replies[1]), sandboxed))
            judge = stack.enter_context(
                start("judge", (replies[0], requests[1]), sandboxed, with_pytest)
            )
        judge.send(job)
        host.wait_until_ready()
        judge.wait_until_ready()
        try:
            while (verdict := judge.receive(seconds, host)) == "next":
                clock.renew()
        except TimeoutError:
            raise OutOfTime(f"a program took over {seconds:g} s") from None
        except EOFError:
            raise HarnessError("the process that runs the tests ended without a verdict") from None
    if "failure" in verdict:
        raise HarnessError(verdict["failure"])
    return verdict["share"]


def _explain(error: Exception) -> str:
    if "not on PATH" in str(error):
        cure = "Install it on every worker (apt-get install bubblewrap, or dnf install bubblewrap)"
    elif str(error).startswith("PermissionError: [Errno 13]"):
        cure = "Under root, programs run as the user nobody: let all users read Python's files"
    else:
        cure = (
            "bubblewrap needs user namespaces: check the sysctls user.max_user_namespaces and "
            "kernel.apparmor_restrict_unprivileged_userns, and in a container, that its seccomp "
            "and AppArmor profiles allow them"
        )
    return (
        f"The code reward's sandbox cannot run here: {error}. {cure}. Or pass --unsafe_no_sandbox "
        "to run the model's programs with your own access to files and the network."
    )
