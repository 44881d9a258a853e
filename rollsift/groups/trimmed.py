"""Notices an earlier output among the rollouts, if its selection left only the ends of groups."""

from collections.abc import Iterable, Iterator

from rollsift.data.reasons import Reason
from rollsift.storage.manifest_file import Manifest, runs_that_wrote
from rollsift.storage.paths import StoragePath

_TRIMMED = " were trimmed by the run that wrote them"


def trimming_warnings(files: Iterable[StoragePath]) -> Iterator[str]:
    """Yields a warning for each earlier run that kept only the ends of its groups.

    It goes by the manifest above each shard, so that it does not matter how the shards were named.
    """
    for folder, manifest in runs_that_wrote(files):
        yield from _of_run(folder, manifest)


def _of_run(folder: StoragePath, manifest: Manifest) -> Iterator[str]:
    # A run on trimmed groups writes trimmed groups, whatever its own --k.
    yield from (text for text in manifest.get("warnings", ()) if _TRIMMED in text)
    kept, rejected = manifest["rollouts"]["kept"], manifest["rollouts"]["rejected"]
    if left_out := rejected.get(Reason.NOT_SELECTED):
        yield (
            f"The groups in {folder}{_TRIMMED}, to {kept:,} of their {kept + left_out:,} "
            "rollouts. Advantages, pass rates and all other statistics are now those of the "
            "trimmed groups. For whole groups, give that run's input, or an output of --k all."
        )
    stopping = manifest.get("early_stop")
    if stopping and stopping["groups"] and manifest["groups"]["kept"]:
        whole = manifest["groups"]["kept"] * manifest["config"]["num_generations"]
        if kept + (left_out or 0) < whole:
            yield (
                f"Some groups in {folder}{_TRIMMED}, by --early_stop. They have no pass rate, and "
                "a bound or a mean over their rollouts is biased. That job without the flag, and "
                "with --reuse, completes them."
            )


def is_of_trimmed_groups(manifest: Manifest) -> bool:
    """Returns whether a finished run read only the rollouts that an earlier one had chosen."""
    return any(_TRIMMED in text for text in manifest.get("warnings", ()))
