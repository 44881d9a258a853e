"""The public handle on a cache."""

import os
from collections.abc import Iterable

from rollsift.cache.folder import CACHE, Cache, Source
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import read_manifest
from rollsift.storage.paths import StoragePath

Folder = str | os.PathLike[str]


class Checkpoint:
    """Where a pipeline keeps its scores and generated rollouts, and which earlier ones it takes.

    Give the same object to `GenerateRollouts` and `ScoreRollouts`. When the pipeline is built again
    after a failure, they take what was saved. `WriteShards` leaves it all in its output's `cache/`.

    Args:
        output: the run's output folder, local or any fsspec URL.
        overwrite: do not resume an unfinished run, unless that had `overwrite` too.
        reuse: output folders of earlier runs, finished or not, from which to take what matches.

    Example:
        checkpoint = Checkpoint("out/run", reuse=["out/sample"])
        rows | ScoreRollouts(settings, checkpoint=checkpoint) | ... | WriteShards("out/run")
    """

    def __init__(
        self, output: Folder, *, overwrite: bool = False, reuse: Folder | Iterable[Folder] = ()
    ) -> None:
        named = [reuse] if isinstance(reuse, str | os.PathLike) else reuse
        self._cache = Cache.of(StoragePath.of(output), overwrite, list(map(StoragePath.of, named)))
        place = self._cache.own.root / CACHE
        check(
            not place.exists() or place.is_folder(),
            f"{place} is a file, where the output needs a folder",
        )
        for source in self._cache.others:
            _check_is_a_run(source)


def cache_of(checkpoint: Checkpoint) -> Cache:
    return checkpoint._cache


def _check_is_a_run(source: Source) -> None:
    root = source.root
    check(root.exists(), f"--reuse {root} does not exist")
    hint = f" Name the folder that holds {CACHE}/." * (root.name == CACHE)
    check(
        root.is_folder() and (source.has_work() or read_manifest(root)),
        f"--reuse {root} is not the output folder of a run, or its run saved nothing.{hint}",
    )
