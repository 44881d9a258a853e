"""Finds the training step in the names of folders, as in run/checkpoint-500/."""

import posixpath
import re
from collections.abc import Collection

_NAMED = re.compile(
    r"(?<![a-z])(?:global.?)?(step|checkpoint|ckpt|epoch|iter|iteration)[-_= ]?"
    r"(\d{1,15}(?:\.\d+)?)(k(?![a-z]))?(?!\d)",
    re.IGNORECASE,
)
_Marks = tuple[tuple[bool, float], ...]  # whether each number counts epochs, and the number


def names_a_step(name: str) -> bool:
    return bool(_NAMED.search(name))


def is_number(name: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,15}", name))


def steps_of_folders(folders: Collection[str]) -> dict[str, int]:
    """Returns the step of each folder whose path names one.

    Of several numbers in a path, it takes the one that tells the folders apart, and prefers a
    step to an epoch. Where only all of them together do, it numbers the folders in their order.
    """
    shared = len(posixpath.commonprefix([folder.split("/") for folder in folders]))
    marks = {folder: found for folder in folders if (found := _marks(folder, shared))}
    distinct = sorted(set(marks.values()))
    for place in (None, *range(min(map(len, distinct), default=0))):
        steps = {each: _number(each, place) for each in distinct}
        if len(set(steps.values())) == len(steps) and all(n == int(n) for n in steps.values()):
            break
    else:
        steps = {each: rank for rank, each in enumerate(distinct)}
    return {folder: int(steps[each]) for folder, each in marks.items()}


def _marks(folder: str, shared: int) -> _Marks:
    """Reads the steps that a path names.

    Among the folders above all the files, `my_project_step2` names no step.
    """
    names = enumerate(folder.split("/"))
    named = (name for depth, name in names if depth >= shared or _NAMED.match(name))
    return tuple(
        (word.lower() == "epoch", float(number) * (1000 if thousands else 1))
        for name in named
        for word, number, thousands in _NAMED.findall(name)
    )


def _number(marks: _Marks, place: int | None) -> float:
    return (min(reversed(marks), key=lambda mark: mark[0]) if place is None else marks[place])[1]
