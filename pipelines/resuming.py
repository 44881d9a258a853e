"""Decides whether the work that an earlier attempt saved belongs to this job."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rollsift.errors import UserError
from rollsift.pipelines.job import RUN, Job, flags_of
from rollsift.readers.sources import SourceFile
from rollsift.storage.saved_work import SavedWork

# These cannot change a score or a rollout. The files that the sources name are compared one by one.
_FREE = {
    *("num_processes", "http_concurrency", "device", "max_failure_rate", "num_examine"),
    *("overwrite", "output", "prompts", "rollouts"),
    *flags_of(RUN)["export"],
}
_MOST_SHOWN = 5


def describe(job: Job, files: list[SourceFile], code: Mapping[str, str]) -> dict[str, Any]:
    flags = {f"--{name}": value for name, value in job.config().items() if name not in _FREE}
    described = {
        "overwrite": job.write.overwrite,
        "flags": flags,
        "inputs": [[str(file), file.size, file.place.version()] for file in files],
        "code": code,
    }
    return json.loads(json.dumps(described))  # as it will be read back


def resume_or_begin(saved: SavedWork, job: dict[str, Any]) -> bool:
    """True if there is saved work, and it is used."""
    earlier = saved.job()
    if earlier and saved.saved_files():
        changes = list(_changes(earlier, job))
        # An attempt that itself had --overwrite is resumed by the same command, with it.
        afresh = job["overwrite"] and (changes or not earlier["overwrite"])
        if changes and not afresh:
            more = len(changes) - _MOST_SHOWN
            shown = "; ".join(changes[:_MOST_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")
            raise UserError(
                f"the output folder holds the work of an unfinished run, and since then {shown}. "
                "Undo that to resume it, or give --overwrite to start afresh"
            )
        if not afresh:
            return True
    saved.begin(job)
    return False


def _changes(earlier: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for name, value in now["flags"].items():
        if (was := earlier["flags"].get(name, value)) != value:
            yield f"{name} has changed from {json.dumps(was)} to {json.dumps(value)}"
    before, after = ({path: rest for path, *rest in job["inputs"]} for job in (earlier, now))
    yield from _changed_files("the input", before, after)
    if before == after and list(before) != list(after):
        yield "the order of the inputs has changed"
    yield from _changed_files("the reward code", earlier["code"], now["code"])


def _changed_files(what: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for path in dict.fromkeys([*before, *after]):
        if before.get(path) != after.get(path):
            change = (
                "is new" if path not in before else "has changed" if path in after else "is gone"
            )
            yield f"{what} {path} {change}"
