"""The public handle on a cache."""

import os
from collections.abc import Iterable

from rollsift.cache.folder import CACHE, Cache, Source, stopped_run
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

Folder = str | os.PathLike[str]


class Checkpoint:
    """Where a pipeline keeps its scores and generated rollouts, and which earlier ones it takes.

    Give the same object to `GenerateRollouts` and `ScoreRollouts`. `WriteShards` leaves their work
    in its output's `cache/`. If a stopped run has left work of a function, a model or a server
    there, applying a stage is an error without `resume` or `overwrite`: that work may be stale.

    Args:
        output: the run's output folder, local or any fsspec URL.
        resume: take what a stopped run has saved there, if anything.
        overwrite: without `resume`, discard that work and start afresh.
        reuse: output folders of earlier runs, finished or not, from which to take what matches.

    Example:
        checkpoint = Checkpoint("out/run", resume=True, reuse=["out/sample"])
        rows | ScoreRollouts(settings, checkpoint=checkpoint) | ... | WriteShards("out/run")
    """

    def __init__(
        self,
        output: Folder,
        *,
        resume: bool = False,
        overwrite: bool = False,
        reuse: Folder | Iterable[Folder] = (),
    ) -> None:
        named = [reuse] if isinstance(reuse, str | os.PathLike) else reuse
        self._output, self._reuse = StoragePath.of(output), list(map(StoragePath.of, named))
        self._resume, self._overwrite = resume, overwrite
        self._caches: dict[str, Cache] = {}
        place = self._output / CACHE
        check(
            not place.exists() or place.is_folder(),
            f"{place} is a file, where the output needs a folder",
        )
        for folder in self._reuse:
            if folder.identity != self._output.identity:
                _check_is_a_run(Source(folder))


def cache_of(checkpoint: Checkpoint, run: str) -> Cache:
    """Returns the cache of one run. Raises if the user must first say what to do with old work."""
    if run not in checkpoint._caches:
        resume, overwrite = checkpoint._resume, checkpoint._overwrite
        cache = Cache.of(checkpoint._output, checkpoint._reuse, run * (overwrite and not resume))
        if not (resume or overwrite or cache.own.finished):
            check_nothing_is_stale(cache.own, "its Checkpoint resume=True", "overwrite=True")
        checkpoint._caches[run] = cache
    return checkpoint._caches[run]


def check_nothing_is_stale(stopped: Source, resume: str, overwrite: str) -> None:
    """Raises if a stopped run's work may be stale.

    `resume` and `overwrite` are the two choices, as this user would write them.
    """
    check(
        not stopped.may_be_stale(),
        f"{stopped.root} holds the rollouts or scores of a run that did not finish. They are stale "
        "if a reward's files or environment, a server or a model's weights have changed since. "
        f"Give {resume} to go on with them, or {overwrite} to start afresh, "
        "or choose another output",
    )


def check_loses_no_work(output: StoragePath) -> None:
    """Refuses a job that has no cache there, and whose commit would remove a stopped run's."""
    check(
        not stopped_run(output).may_be_stale(),
        f"{output} holds the rollouts or scores of a run that did not finish, which this job "
        "cannot take. Give --overwrite to remove them, or choose another output",
    )


def _check_is_a_run(source: Source) -> None:
    root = source.root
    check(root.exists(), f"--reuse {root} does not exist")
    hint = f" Name the folder that holds {CACHE}/." * (root.name == CACHE)
    check(
        root.is_folder() and (source.has_work() or read_manifest(root)),
        f"--reuse {root} is not the output folder of a run, or its run saved nothing.{hint}",
    )
