"""Turns a run's tally into its manifest, and refuses accounts that do not add up."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rollsift.data import positions
from rollsift.data.moments import Moments
from rollsift.data.reasons import Kind, Reason
from rollsift.data.tally import Count, Tally
from rollsift.errors import RunError
from rollsift.generation.rollouts import generation_warnings
from rollsift.generation.rounds import ROUND
from rollsift.groups import filtering
from rollsift.groups.selection import DEVICE
from rollsift.output.exports.accounts import describe_exports, export_warnings
from rollsift.output.folder import DATA, GROUPS, REJECTS, REPORT
from rollsift.output.shards import KEPT_ADVANTAGE, files_written
from rollsift.readers.plan import MALFORMED, RANGES, SPLIT, WARNING
from rollsift.report.repeats import repeat_warnings
from rollsift.rewards import statistics
from rollsift.rewards.budget import commonest_failure
from rollsift.storage.manifest_file import FORMAT_VERSION


def build_manifest(
    tally: Tally, config: Mapping[str, Any], with_report: bool = True
) -> dict[str, Any]:
    filtering.check_metric_was_seen(tally)
    files = {part: files_written(tally, part) for part in (DATA, REJECTS, GROUPS)}
    written = sum(shard["rows"] for shard in files[DATA])
    main = tally.kind_written()
    kept = {Kind.PROMPT: tally.counts[Count.PROMPTS_JOINED], Kind.ROLLOUT: 0, main: written}
    accounts = {kind: _account(tally, kind, kept[kind]) for kind in Kind}
    groups, rewards = tally.group_sizes.total(), statistics.describe_each(tally)
    exports = describe_exports(tally)
    warnings = [
        *_warnings(tally, accounts, rewards),
        *sorted(tally.all_of(WARNING)),
        *repeat_warnings(tally, config),
        *export_warnings(tally, exports),
    ]
    if not with_report:
        warnings.append(f"No report was written, because the folder's {REPORT} is not rollsift's.")
    return {
        "format_version": FORMAT_VERSION,
        "config": dict(config),
        "inputs": [
            {"path": f.path, "bytes": f.bytes, "kind": f.kind.value} for f in sorted(tally.inputs)
        ],
        "fields": {f"{kind}s": _fields(tally, kind) for kind in Kind},
        "split_columns": sorted(tally.all_of(SPLIT)),
        "device": "cuda" if "cuda" in tally.all_of(DEVICE) else "cpu",
        "prompts": accounts[Kind.PROMPT],
        "rollouts": accounts[Kind.ROLLOUT],
        "rounds": [each._asdict() for each in sorted(tally.all_of(ROUND))],
        "groups": {
            "total": groups,
            "kept": tally.counts[Count.GROUPS_KEPT],
            "mean_size": sum(size * n for size, n in tally.group_sizes.items()) / max(1, groups),
            "min_size": min(tally.group_sizes, default=0),
            "max_size": max(tally.group_sizes, default=0),
        },
        "reward": statistics.describe_total(tally),
        "rewards": rewards,
        "filter_metric": min(tally.all_of(filtering.METRIC), default=None),
        "advantage": {"kept_mean": tally.moments.get(KEPT_ADVANTAGE, Moments()).mean()},
        "samples": statistics.describe_samples(tally),
        "warnings": warnings,
        "shards": files[DATA],
        "reject_files": files[REJECTS],
        "group_files": files[GROUPS],
        "exports": exports,
        "report": REPORT if with_report else None,
    }


def _account(tally: Tally, kind: Kind, kept: int) -> dict[str, Any]:
    rejected = {r.value: tally.rejected[kind, r] for r in Reason if tally.rejected[kind, r]}
    # A range that went missing whole would leave the other figures in balance.
    planned = dict(tally.all_of(RANGES)).get(kind, 0)
    if (done := sum(of == kind for of, _ in tally.ranges)) != planned:
        raise RunError(f"only {done:,} of the {planned:,} parts of the {kind} files were read")
    if tally.read[kind] != kept + sum(rejected.values()):
        raise RunError(
            f"the accounts do not add up: {tally.read[kind]:,} {kind}s were read, "
            f"{kept:,} kept and {sum(rejected.values()):,} rejected. "
            "A transform dropped or repeated rows"
        )
    return {"read": tally.read[kind], "kept": kept, "rejected": rejected}


def _fields(tally: Tally, kind: Kind) -> dict[str, list[str]]:
    taken: dict[str, list[str]] = {}
    for field, column in sorted((field, column) for of, field, column in tally.taken if of == kind):
        taken.setdefault(field, []).append(column)
    return taken


def _warnings(
    tally: Tally, accounts: dict[Kind, dict[str, Any]], rewards: dict[str, Any]
) -> Iterator[str]:
    for kind in Kind:
        if (MALFORMED, kind) in tally.earliest:
            position, detail = tally.earliest[MALFORMED, kind].items[0]
            settled = tally.numbering(kind).settle_positions(np.array([position], np.uint64))
            rank, row = (int(part[0]) for part in positions.file_and_row(settled))
            path = next(f.path for f in tally.inputs if (f.kind, f.rank) == (kind, rank))
            count = tally.rejected[kind, Reason.MALFORMED_ROW]
            first = f"row {row:,} of {path}: {detail[:200]}"
            yield f"Malformed {kind} rows: {count:,}. The first is {first}"
    yield from generation_warnings(tally)
    if tally.failures:
        reward, failure, count = commonest_failure(tally)
        yield (
            f"{tally.failures.total():,} of {tally.calls.total():,} reward calls failed. "
            f"The commonest failure ({count:,}) is {failure.reason} in {reward}: {failure.detail}"
        )
    for name, about in rewards.items():
        if tally.group_sizes and not about["scored"] and not about["failures"]:
            yield f"The reward {name} gave no rollout a score."
    if count := tally.counts[Count.IDS_WITH_SEVERAL_TEXTS]:
        yield f"Groups in which one prompt id has several prompt texts: {count:,}."
    if count := tally.counts[Count.GROUPS_WITH_SEVERAL_GOLDS]:
        yield f"Groups whose rollouts have different ground truths: {count:,}."
    if set(tally.group_sizes) == {1} and tally.group_sizes[1] > 1:
        yield "Every group has one rollout, so every advantage is 0. --group_by names another key."
    kept_groups, target = tally.counts[Count.GROUPS_KEPT], filtering.target_of(tally)
    if kept_groups < target:
        total = tally.group_sizes.total()
        yield f"--target_groups is {target:,}, but only {kept_groups:,} of {total:,} groups passed."
    main = tally.kind_written()
    if not accounts[main]["kept"]:
        # When no prompt is left, the rollouts only follow from that.
        lost = accounts[Kind.PROMPT]["rejected"]
        no_prompt_left = (
            lost and not accounts[Kind.PROMPT]["kept"] and Reason.NO_ROLLOUTS not in lost
        )
        kind = Kind.PROMPT if no_prompt_left else main
        rejected = accounts[kind]["rejected"]
        if not rejected:
            yield f"Nothing was kept: the {kind} files have no rows."
            return
        # Prompts that were never tried say nothing about why the others failed.
        reason = Reason(max(rejected, key=lambda name: (name != Reason.NOT_NEEDED, rejected[name])))
        tried = " that were tried" * (Reason.NOT_NEEDED in rejected)
        most = f"Most {kind}s{tried} ({rejected[reason]:,}) were {reason}: {reason.meaning}."
        yield f"Nothing was kept. {most}"
