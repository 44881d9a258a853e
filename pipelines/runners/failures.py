"""Finds the cause in what a runner reports: a Python traceback, often inside a Java one."""

import re

from rollsift.errors import RunError, UserError
from rollsift.transforms.engine.workarounds import worker_died

_OURS = re.compile(r".*Error: \[rollsift:(bad_input|run_failed)\] (.*?) \[while running", re.S)
_PYTHON = re.compile(r'^  File ".*\n(?:[ \t].*\n|\n)*([\w.]+(?::.*)?)$', re.M)
_JAVA = re.compile(r"^Caused by: (.*)", re.M)
_FAILED = re.compile(r"(?:Pipeline \S+ failed in state|Dataflow pipeline failed. State:) (\w+)")
_CANNOT_WRITE = re.compile(r"Error: (cannot write .*?) \[while running")
_MORE = "ROLLSIFT_DEBUG=1 shows more"


def says_ended(error: BaseException) -> bool:
    return bool(_FAILED.match(str(error)))


def explain(error: BaseException) -> BaseException:
    """Returns the error to show the user for what a runner raised.

    A note on the error is the report of an earlier failure, which counts for more.
    """
    if isinstance(error, UserError | RunError):
        return error
    if callable(details := getattr(error, "details", None)):  # as gRPC's errors have
        return RunError(f"Beam's job service failed: {details()}")
    earlier = "".join(getattr(error, "__notes__", ()))
    text = f"{error}\n{earlier}"
    if ours := _OURS.match(text):
        code, message = ours.groups()
        return (UserError if code == UserError.code else RunError)(message)
    if str(error) == "Channel closed prematurely.":  # the local runner noticed before we did
        return worker_died()
    if disk := _CANNOT_WRITE.search(text):
        return RunError(disk[1])
    if "Unable to fetch remote job server jar" in text:
        return UserError(
            f"{text.partition(chr(10))[0]}. Name a copy with --flink_job_server_jar; "
            "deploy/flink/run.sh in rollsift's source makes one"
        )
    if "Service failed to start up" in text:
        return RunError(f"Beam's job server did not start. Check Java and the jar ({_MORE})")
    if not (failed := _FAILED.match(text)):
        return error
    if failed[1] == "CANCELLED" or "JobCancellationException" in text:
        return RunError("the job was cancelled; with --resume, the same command goes on from here")
    report = earlier or text[failed.end() :].removeprefix(", Error").lstrip(": \n")
    cause = (_PYTHON.findall(text) or _JAVA.findall(report) or [report.partition("\n")[0]])[-1]
    if "No module named 'rollsift" in cause:
        return RunError(f"the workers lack rollsift, or have another version: {cause}")
    return RunError(f"the job failed: {cause} ({_MORE})")
