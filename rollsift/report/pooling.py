"""Warns of groups that pool two checkpoints, whose pass@k is that of neither."""

from collections.abc import Iterator, Mapping
from posixpath import basename
from typing import Any

import pyarrow as pa

from rollsift.data.reasons import Kind
from rollsift.groups.policies import POOLED
from rollsift.readers.steps import names_a_step, steps_of_folders
from rollsift.redaction import printable
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import name

POOLING = "Some groups mix the responses of "  # begins each warning
_OF_NEITHER = "so their pass rates and pass@k are those of neither"


def pooling_warnings(run: FinishedRun, config: Mapping[str, Any]) -> Iterator[str]:
    """Yields a warning if a column, or else the files' names, show two policies in one group."""
    if pooled := run.statistics[POOLED]:
        column, one, other = min(pooled)
        yield (
            f"{POOLING}{name(one)} and {name(other)}, by the column {column}, {_OF_NEITHER}. "
            f"To measure one, keep its rows with --where \"{column} = '{name(one)}'\"."
        )
    elif not config.get("group_by") and (files := _pooled_files(run)):
        yield (
            f"{POOLING}{' and '.join(files)}, which are named for two checkpoints, {_OF_NEITHER}. "
            "Give each alone, or in a folder such as checkpoint-100/, which names its step."
        )


def _pooled_files(run: FinishedRun) -> tuple[str, str] | None:
    """Returns two checkpoints' files that share a group, such as ckpt_100 and ckpt_200."""
    paths = run.accounts.paths(Kind.ROLLOUT)
    steps = steps_of_folders([path for path in paths if names_a_step(basename(path))])
    if len(set(steps.values())) < 2 or not run.accounts.group_sizes:
        return None
    found = run.tables.rows(
        "SELECT arg_min(source_file, named), arg_max(source_file, named) FROM scores "
        "JOIN files USING (source_file) GROUP BY hash(group_id) "
        "HAVING min(named) < max(named) ORDER BY ALL LIMIT 1",
        files=pa.table({"source_file": list(map(printable, steps)), "named": [*steps.values()]}),
    )
    return (basename(found[0][0]), basename(found[0][1])) if found else None
