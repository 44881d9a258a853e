"""The settings of the readers."""

import codecs
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, TypeGuard

from rollsift.errors import UserError
from rollsift.settings.flags import (
    check,
    check_choice,
    documented,
    field_and,
    flag,
    integer,
    number,
)

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")
_COMMA = re.compile(r",(?![^{}]*\})")  # outside braces
_MOST_NAMES = 1_000_000
_FUNCTION = re.compile(r"(.+\.py|[\w.]+):[A-Za-z_][\w.]*")  # which no SQL looks like


class Frame(Protocol):
    """A pandas or polars frame, an Arrow table or a `datasets.Dataset`."""

    @property
    def shape(self) -> Any: ...


Source = Paths | Frame | Sequence[Mapping[str, Any]]


def is_paths(source: object) -> TypeGuard[Paths]:
    entries = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(entry, str | os.PathLike) for entry in entries)


def each_source(given: Any) -> list[Source]:
    """Returns the sources in a list of them, or the one that is given. Dicts are one's rows."""
    if not isinstance(given, list | tuple):
        return [] if given is None or (isinstance(given, str) and not given) else [given]
    return [given] if any(isinstance(row, Mapping) for row in given) else list(given)


def entries_of(source: Paths) -> list[str]:
    """Returns each file, folder or glob that a source names, with commas or with braces."""
    if not isinstance(source, str | os.PathLike):
        entries = [os.fspath(entry) for entry in source]
    elif "," not in (source := os.fspath(source)) or os.path.exists(source):
        entries = [source]
    else:
        entries = [entry.strip() for entry in _COMMA.split(source) if entry.strip()]
    return [each for entry in entries for each in _expand_braces(entry)]


def _expand_braces(entry: str) -> list[str]:
    """Expands {000..127} and {a,b} as a shell does, but not in the name of something local."""
    choices, done = [], 0
    for found in _BRACES.finditer(entry):
        if os.path.exists(entry[: found.end()] + entry[found.end() :].partition("/")[0]):
            continue
        first, last, listed = found.groups()
        if listed:
            names = listed.split(",")
        else:
            check(abs(int(last) - int(first)) < _MOST_NAMES, f"{found[0]} is too many files")
            width = max(len(end) * (end[0] == "0" and end != "0") for end in (first, last))
            step = 1 if int(first) <= int(last) else -1
            names = [str(n).zfill(width) for n in range(int(first), int(last) + step, step)]
        choices.append([entry[done : found.start()] + name for name in names])
        check(math.prod(map(len, choices)) <= _MOST_NAMES, f"{found[0]} makes too many files")
        done = found.end()
    return ["".join(parts) + entry[done:] for parts in itertools.product(*choices)]


class FunctionCall(NamedTuple):
    """Stands in a reader's settings for a function of --set that has been loaded."""

    id: str
    label: str  # as messages name it
    names: tuple[str, ...]  # the columns without which it cannot be called


Formula = str | Callable[..., Any] | FunctionCall  # SQL, or a function
Assignments = Mapping[str, Formula | float] | Sequence[str | tuple[str, Formula]] | str


def is_function(formula: object) -> bool:
    return callable(formula) or (isinstance(formula, str) and bool(_FUNCTION.fullmatch(formula)))


def _assignment(given: Any) -> tuple[str, Formula]:
    pair = given.split("=", 1) if isinstance(given, str) else given
    if isinstance(pair, Mapping) and len(pair) == 1:
        (pair,) = pair.items()
    check(
        isinstance(pair, list | tuple) and len(pair) == 2,
        f"--set takes NAME=SQL or NAME=FILE.py:FUNCTION, not {given!r}",
    )
    name, formula = str(pair[0]).strip(), pair[1]
    check(
        re.fullmatch(r"\w[\w -]*", name),
        f"--set names a column by letters, digits and _, unlike {name!r}",
    )
    formula = str(formula).strip() if isinstance(formula, str | int | float) else formula
    check(
        formula != "" and (isinstance(formula, str | FunctionCall) or callable(formula)),
        f"--set {name} needs SQL as text, or a function, and not {formula!r}",
    )
    return name, formula


def _column_of(what: str, **how: Any) -> Any:
    return flag(None, "FIELD", f"the column of {what}", **how)


def _bounds(side: str) -> Any:
    help = f"keep rows whose FIELD is {side} X, or a percentile such as p90; repeatable"
    return flag({}, "FIELD=X", help, parse=field_and("NUMBER", _limit), collect=dict)


def percentile_in(limit: float | str) -> Fraction | None:
    found = isinstance(limit, str) and re.fullmatch(r"[pP](\d+(\.\d+)?)", limit)
    return Fraction(found[1]) if found and float(found[1]) <= 100 else None


def _limit(text: str) -> float | str:
    try:
        return number(text) if percentile_in(text) is None else text
    except ValueError as wanted:
        raise ValueError(f"{wanted}, or a percentile from p0 to p100") from None


@documented
@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """Which columns to take, and the quality bounds. Fields are found by their usual names.

    Example:
        ReadSettings(response_field="text", min={"aesthetic_score": 4.5})
    """

    prompt_field: str | None = _column_of("the prompt", alias="caption_field")
    response_field: str | None = _column_of("the response", run_only=True)
    response_turns: str | None = flag(
        None,
        "last|all",
        "the response in a whole chat: the last turn, or everything from the first assistant turn "
        "(default: all for agent trajectories, else last)",
        run_only=True,
    )
    prompt_id_field: str | None = _column_of("the prompt's id")
    ground_truth_field: str | None = _column_of("the ground truth")
    data_source_field: str | None = _column_of("the data source")
    extra_info_field: str | None = _column_of("the extra info")
    set: Assignments = flag(
        (),
        "NAME=SQL",
        "compute a column, by SQL or by FILE.py:FUNCTION, before any filter; repeatable",
        collect=tuple,
        takes_objects=True,
    )
    prompt_template: str | None = flag(
        None, "TEXT", "rewrite the user's turn, with {prompt} and other columns in braces"
    )
    clarity_field: str | None = _column_of("the clarity score")
    aesthetic_field: str | None = _column_of("the aesthetic score")
    min_clarity: float | None = flag(None, "X", "the minimum clarity score", parse=number)
    min_aesthetic: float | None = flag(None, "X", "the minimum aesthetic score", parse=number)
    min: Mapping[str, float | str] = _bounds("at least")
    max: Mapping[str, float | str] = _bounds("at most")
    encoding: str = flag("utf-8", "NAME", "the encoding of text files")
    pad_token_id: int | None = flag(
        None, "N", "the pad token, where the input is token ids", parse=integer, run_only=True
    )

    def assignments(self) -> tuple[tuple[str, Formula], ...]:
        """Returns each name of `set` with its formula, in order."""
        given: Any = self.set.items() if isinstance(self.set, Mapping) else self.set
        is_several = isinstance(given, Iterable) and not isinstance(given, str)
        return tuple(map(_assignment, given if is_several else [given]))

    def __post_init__(self) -> None:
        object.__setattr__(self, "set", self.assignments())
        check(isinstance(self.prompt_template, str | None), "--prompt_template is text")
        check_choice("response_turns", self.response_turns or "last", ("last", "all"))
        try:
            codecs.lookup(self.encoding)
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding!r} is not a known text encoding") from None
        for name, limit in (*self.min.items(), *self.max.items()):
            fits = not isinstance(limit, str) or percentile_in(limit) is not None
            check(fits, f"a bound on {name} is a number, or from p0 to p100, not {limit!r}")
        for name in self.min.keys() & self.max.keys():
            ends: list[Any] = [self.min[name], self.max[name]]
            if isinstance(ends[0], str) == isinstance(ends[1], str):
                low, high = map(percentile_in, ends) if isinstance(ends[0], str) else ends
                check((low or 0) <= (high or 0), f"--min is above --max for {name!r}")
