"""What comes back from a reward call, read from whatever the reward returned or raised."""

import importlib
import marshal
import os
import re
import reprlib
import traceback
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

from rollsift.data import sizes
from rollsift.data.reasons import Reason
from rollsift.media.files import UnreadableFile
from rollsift.rewards.answers import PRED, Graded

# Squares of scores are summed over a run, and must stay finite.
LARGEST_SCORE = 1e100
# An entry that is no column: remarks on a rollout's score, which the summary counts.
NOTES = "rollsift:notes"
# The entry for OpenRLHF's `scores`, whose name depends on the run's other rewards.
FILTER_SCORE = "openrlhf:scores"
# The entry that says which others are scores of their own, and what each weighs.
PARTS = "rollsift:parts"
# Begins the key of an entry whose column always has the reward's name before the rest.
OF_THE_REWARD = "rollsift:own:"
_TOTALS = ("avg", "Overall", "overall")  # as flow_grpo, VideoAlign and EasyR1 call theirs
_OURS = "rollsift:"  # as working columns begin, whose module would import Arrow here
TRUNCATED = "cut at the model's length (the column truncated)"
_LONGEST_MESSAGE = 500
_LONGEST_KEY, _LARGEST_ENTRY = 256, 16 * sizes.MB
_MOST_BITS = 14_000  # Python writes no integer of over 4,300 digits
# After most of these, every later use of the device by the same process fails too.
_DEVICE_FAULT = re.compile(
    r"\b(CUDA|HIP)(\]| error|_ERROR_)|\b(cuda|hip)Error[A-Z]|\b(CUBLAS|CUDNN)_STATUS_"
)
_NOT_THE_USERS = (os.path.dirname(__file__), importlib.__file__, "<frozen importlib")


class Failure(NamedTuple):
    """Why a reward gave a rollout no score."""

    reason: str
    sort: str  # the same for failures that have the same cause
    detail: str
    trace: str = ""

    def spoils_the_process(self) -> bool:
        return bool(_DEVICE_FAULT.search(self.detail + self.trace))


class CallResult(NamedTuple):
    """What one reward gave one rollout."""

    score: float | None = None  # None, and no failure: the reward does not apply
    entries: dict[str, Any] | None = None
    failure: Failure | None = None
    seconds: float = 0.0

    def pack(self, seconds: float) -> tuple[Any, ...]:
        """Returns the result as the built-in types that `marshal` takes."""
        return self.score, self.entries, self.failure and tuple(map(str, self.failure)), seconds

    @classmethod
    def unpack(cls, packed: tuple[Any, ...]) -> "CallResult":
        score, entries, failure, seconds = packed
        return cls(score, entries, failure and Failure(*failure), seconds)


class NotScores(Exception):
    """A batch call returned something else than a score for each rollout."""


def result_of(value: Any) -> CallResult:
    if type(value) is Graded:
        return CallResult(value["score"], {PRED: value[PRED]})
    if isinstance(value, Exception):
        return CallResult(failure=failure_of(value))
    try:
        return _read(value)
    except Exception:
        shown = {k: v for k, v in value.items() if k != PARTS} if type(value) is dict else value
        detail = f"returned {show(shown)}, which is not a score"
        sort = f"returned a {type(value).__name__} that is not a score"
        return CallResult(failure=Failure(Reason.REWARD_INVALID, sort, detail))


def _read(value: Any) -> CallResult:
    entries = None
    if type(value) is not float:
        if isinstance(value, Mapping):
            value = with_parts(value)
            entries = _entries_of(value)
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


def with_parts(named: Mapping[Any, Any], weights: Any = None, may_sum: bool = False) -> Any:
    """Returns named scores with their total as the `score`.

    `weights` are flow_grpo's `score_dict`.
    """
    total = next((key for key in _TOTALS if key in named), None)
    if "score" in named or not (total or may_sum):
        return named
    own = {key: value for key, value in named.items() if key != total}
    parts = {_text(key): 1.0 for key, value in own.items() if _is_scalar(value)}
    if isinstance(weights, Mapping) and weights.keys() <= parts.keys():
        parts = {key: float(weight) for key, weight in weights.items()}
    if total:
        return {**own, "score": named[total], PARTS: parts}
    scores = [weight * own[key] for key, weight in parts.items() if own.get(key) is not None]
    return {**own, "score": sum(scores), PARTS: parts} if scores else named


def _entries_of(returned: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns what a reward returned beside its score.

    One that cannot be stored is left out, with a note.
    """
    entries: dict[str, Any] = {}
    notes = list(map(_text, returned.get(NOTES, ())))
    for key, item in returned.items():
        if key == PARTS:
            entries[key] = dict(item)
        if key in ("score", NOTES, PARTS):
            continue
        try:
            name, value = _text(key), plain(item, sizes.DEEPEST)
            if len(name) > _LONGEST_KEY:
                raise ValueError(f"its name has over {_LONGEST_KEY} characters")
            if not name or name in entries or name.removeprefix(OF_THE_REWARD).startswith(_OURS):
                raise ValueError("its name is empty or taken")
            if len(marshal.dumps(value)) > _LARGEST_ENTRY:
                raise ValueError(f"it is larger than {_LARGEST_ENTRY // sizes.MB} MB")
            entries[name] = value
        except Exception as error:
            notes.append(left_out(key, _text(error)[:_LONGEST_MESSAGE]))
    return entries | {NOTES: notes} if notes else entries


def left_out(key: Any, why: str) -> str:
    return f"the entry {show(key)} was left out: {why}"


def one_for_each(values: Any, rollouts: int) -> list[Any]:
    """Returns the results in what a batch call returned.

    Its form is told by types, never by a length.
    """

    def refuse(why: str) -> NotScores:
        return NotScores(f"returned {show(values)} for a batch of {rollouts}, {why}")

    scores = values
    if isinstance(values, tuple) and values:
        if isinstance(values[0], list) or getattr(values[0], "ndim", 0) > 0:
            scores = values[0]  # of (scores, details)
        elif not all(map(_is_scalar, values)) and not all(isinstance(v, Mapping) for v in values):
            raise refuse("which may be (scores, details) or not. Return the scores as a list")
    is_array = hasattr(scores, "tolist")
    listed = scores.tolist() if is_array else scores
    if not isinstance(listed, list | tuple) or len(listed) != rollouts:
        raise refuse("not a list of scores")
    first = listed[0].tolist() if hasattr(listed[0], "tolist") else listed[0]
    if isinstance(first, list | tuple) and len(first) > 1 and all(map(_is_scalar, first)):
        if is_array:
            raise refuse("with several numbers for each rollout")
        if len(first) == rollouts:  # the calls for single rollouts, which follow, settle it
            raise refuse("which may be [scores, details] or not")
    return list(listed)


def _is_scalar(value: Any) -> bool:
    """Returns whether it can be a score, such as a tensor of one number."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value is None or isinstance(value, Number)


def plain(value: Any, levels: int | None = None) -> Any:
    """Returns a value made of JSON's types, which needs none of the user's classes to be read back.

    With `levels`, raises ValueError for one that is nested deeper, or that cannot be written.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and levels is not None and value.bit_length() > _MOST_BITS:
        raise ValueError("it holds an integer of over 4,200 digits")
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if not isinstance(value, Mapping | list | tuple | set | frozenset):
        return _text(value)
    if levels == 0:
        raise ValueError(f"it is nested over {sizes.DEEPEST} deep")
    levels = levels and levels - 1
    if isinstance(value, Mapping):
        return {_text(key): plain(item, levels) for key, item in value.items()}
    items = value if isinstance(value, list | tuple) else sorted(value, key=repr)
    return [plain(item, levels) for item in items]


def show(value: Any) -> str:
    """Returns a short text of a value for a message, whatever its size."""
    brief = reprlib.Repr()
    brief.maxlevel, brief.maxstring, brief.maxother = 3, 80, 200
    try:
        return _text(brief.repr(value))[:_LONGEST_MESSAGE]
    except Exception:
        return f"<{type(value).__name__}>"


def _text(value: Any) -> str:
    return str(value).encode(errors="backslashreplace").decode()


def failure_of(error: BaseException) -> Failure:
    """Describes an exception by the user's own frames."""
    notes = "".join(f". {note}" for note in getattr(error, "__notes__", ()))[:_LONGEST_MESSAGE]
    if isinstance(error, NotScores):
        detail = _text(error)[:_LONGEST_MESSAGE] + _text(notes)
        return Failure(Reason.REWARD_INVALID, "returned no list of scores", detail)
    if isinstance(error, UnreadableFile):
        detail = _text(f"{type(error).__name__}: {error}")[:_LONGEST_MESSAGE]
        return Failure(Reason.REWARD_ERROR, type(error).__name__, detail)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_NOT_THE_USERS)]
    name = type(error).__name__
    message = _text(f"{name}: {report}" if str(report) else name)[:_LONGEST_MESSAGE]
    if not report.stack:
        return Failure(Reason.REWARD_ERROR, name, message + _text(notes))
    where = f" ({report.stack[-1].filename}, line {report.stack[-1].lineno})"
    trace = _text("".join(report.format()))[-8 * _LONGEST_MESSAGE :]
    return Failure(Reason.REWARD_ERROR, name + where, message + where + _text(notes), trace)
