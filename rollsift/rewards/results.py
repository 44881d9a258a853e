"""What comes back from a reward call, read from whatever the reward returned or raised."""

import importlib
import os
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from rollsift.data.reasons import Reason

# Squares of scores are summed over a run, and must stay finite.
LARGEST_SCORE = 1e100
_LONGEST_MESSAGE = 500
_NOT_THE_USERS = (os.path.dirname(__file__), importlib.__file__, "<frozen importlib")


class Failure(NamedTuple):
    """Why a reward gave a rollout no score."""

    reason: str
    sort: str  # the same for failures that have the same cause
    detail: str
    trace: str = ""


class CallResult(NamedTuple):
    """What one reward gave one rollout."""

    score: float | None = None  # None, and no failure: the reward does not apply
    entries: dict[str, Any] | None = None
    failure: Failure | None = None
    seconds: float = 0.0

    def pack(self, seconds: float) -> tuple[Any, ...]:
        """As the built-in types that `marshal` takes."""
        return self.score, self.entries, self.failure and tuple(map(str, self.failure)), seconds

    @classmethod
    def unpack(cls, packed: tuple[Any, ...]) -> "CallResult":
        score, entries, failure, seconds = packed
        return cls(score, entries, failure and Failure(*failure), seconds)


class NotScores(Exception):
    """A batch call returned something else than a score for each rollout."""


def result_of(value: Any) -> CallResult:
    if isinstance(value, Exception):
        return CallResult(failure=failure_of(value))
    try:
        return _read(value)
    except Exception:
        shown = _text(f"returned {value!r}, which is not a score")[:_LONGEST_MESSAGE]
        sort = f"returned a {type(value).__name__} that is not a score"
        return CallResult(failure=Failure(Reason.REWARD_INVALID, sort, shown))


def _read(value: Any) -> CallResult:
    entries = None
    if type(value) is not float:
        if isinstance(value, Mapping):
            entries = {_text(key): plain(item) for key, item in value.items() if key != "score"}
            value = value["score"]
        value = plain(value) if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            value = value[0]
        if value is None:
            return CallResult(entries=entries)
        if isinstance(value, str | bytes):
            raise TypeError
    if not abs(float(value)) <= LARGEST_SCORE:
        raise ValueError
    return CallResult(float(value), entries)


def one_for_each(values: Any, rollouts: int) -> list[Any]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(listed, list | tuple) or len(listed) != rollouts:
        raise NotScores(f"returned {values!r} for a batch of {rollouts}, not a list of scores")
    return list(listed)


def plain(value: Any) -> Any:
    """A value made of JSON's types, which needs none of the user's classes to be read back."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, Mapping):
        return {_text(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
        return [plain(item) for item in items]
    return _text(value)


def _text(value: Any) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def failure_of(error: BaseException) -> Failure:
    """Describes an exception by the user's own frames."""
    if isinstance(error, NotScores):
        detail = _text(error)[:_LONGEST_MESSAGE]
        return Failure(Reason.REWARD_INVALID, "returned no list of scores", detail)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_NOT_THE_USERS)]
    name = type(error).__name__
    message = _text(f"{name}: {report}" if str(report) else name)[:_LONGEST_MESSAGE]
    if not report.stack:
        return Failure(Reason.REWARD_ERROR, name, message)
    where = f" ({report.stack[-1].filename}, line {report.stack[-1].lineno})"
    trace = _text("".join(report.format()))[-8 * _LONGEST_MESSAGE :]
    return Failure(Reason.REWARD_ERROR, name + where, message + where, trace)
