"""Makes a run's manifest of its accounts, statistics and scores. The accounts must add up."""

from collections.abc import Collection, Mapping
from typing import Any

from rollsift.curation import contamination, ranks, splits
from rollsift.curation.mixing import describe_mix
from rollsift.data import reasons
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.errors import RunError
from rollsift.generation.rounds import ROUNDS
from rollsift.generation.stopping import describe_stopping
from rollsift.groups import filtering, passing
from rollsift.groups.selection import DEVICES_USED
from rollsift.history.figures import describe_history
from rollsift.output import spending
from rollsift.output.exports.accounts import describe_exports
from rollsift.output.folder import DATA, GROUPS, REJECTS, REPORT, SCORES, STATISTICS
from rollsift.output.run_warnings import run_warnings
from rollsift.output.shards import files_written
from rollsift.readers.plan import SPLIT
from rollsift.readers.shaping import FIELDS_BY_SOURCE, FIELDS_TAKEN
from rollsift.report import means
from rollsift.report.finished_run import FinishedRun
from rollsift.rewards import figures
from rollsift.storage.manifest_file import FORMAT_VERSION


def build_manifest(
    run: FinishedRun,
    config: Mapping[str, Any],
    pages: Collection[str] = (REPORT, STATISTICS),
    seconds: float = 0.0,
) -> dict[str, Any]:
    """Returns what manifest.json holds. Raises if the accounts do not add up.

    `pages` are those of the report and the statistics that will be written. `seconds` is how long
    the run has taken.
    """
    accounts, statistics = run.accounts, run.statistics
    filtering.check_metric_was_seen(statistics)
    files = {part: files_written(accounts, part) for part in (DATA, REJECTS, GROUPS, SCORES)}
    written = sum(shard["rows"] for shard in files[DATA])
    main = accounts.kind_written()
    kept = {Kind.PROMPT: accounts.prompts_joined, Kind.ROLLOUT: 0, main: written}
    funnels = {kind: _funnel(accounts, kind, kept[kind]) for kind in Kind}
    groups, rewards = accounts.group_sizes.total(), figures.describe_each(statistics)
    for name, found in means.describe_each(run.tables, rewards).items():
        rewards[name] |= found
    exports = describe_exports(accounts, statistics)
    found_in = statistics[contamination.FOUND]
    warnings = list(run_warnings(run, config, funnels, rewards, exports))
    for page, said in ((REPORT, "No report was"), (STATISTICS, "No statistics were")):
        if page not in pages:
            warnings.append(f"{said} written, because the folder's {page} is not rollsift's.")
    return {
        "format_version": FORMAT_VERSION,
        "config": dict(config),
        "inputs": [
            {"path": f.path, "bytes": f.bytes, "kind": f.kind.value}
            for f in sorted(accounts.inputs)
        ],
        "fields": {f"{kind}s": _fields(statistics, kind) for kind in Kind},
        "fields_by_source": {f"{kind}s": _fields_by_source(statistics, kind) for kind in Kind},
        "split_columns": sorted(statistics[SPLIT]),
        "percentiles": dict(sorted(statistics[ranks.FOUND].items())),
        "benchmarks": [
            {"path": path, "column": column, "items": items, "found_in": found_in[path]}
            for path, column, items in sorted(statistics[contamination.FILES])
        ],
        "history": describe_history(statistics),
        "mix": describe_mix(statistics),
        "split": {side: statistics[splits.SIZES][side] for side in splits.SPLITS}
        if splits.SIZES in statistics
        else None,
        "device": "cuda" if "cuda" in statistics[DEVICES_USED] else "cpu",
        "prompts": funnels[Kind.PROMPT],
        "rollouts": funnels[Kind.ROLLOUT],
        "rounds": [each._asdict() for each in sorted(statistics[ROUNDS])],
        "groups": {
            "total": groups,
            "kept": accounts.groups_kept,
            "mean_size": sum(size * n for size, n in accounts.group_sizes.items()) / max(1, groups),
            "min_size": min(accounts.group_sizes, default=0),
            "max_size": max(accounts.group_sizes, default=0),
        },
        "reward": means.describe_total(run.tables),
        "rewards": rewards,
        "generation": spending.describe_generation(statistics),
        "early_stop": describe_stopping(statistics),
        "reward_calls": spending.describe_calls(statistics),
        "reused": spending.describe_reuse(statistics),
        "estimate": spending.estimate(accounts, statistics, config, seconds),
        "filter_metric": min(statistics[filtering.METRIC], default=None),
        "pass_metric": passing.pass_metric(statistics),
        "advantage": {"kept_mean": means.kept_advantage(run.tables)},
        "samples": figures.describe_samples(statistics),
        "warnings": warnings,
        "shards": files[DATA],
        "reject_files": files[REJECTS],
        "group_files": files[GROUPS],
        "score_files": files[SCORES],
        "exports": exports,
        "report": REPORT if REPORT in pages else None,
        "statistics": STATISTICS if STATISTICS in pages else None,
    }


def check_all_was_read(accounts: Accounts) -> None:
    """Raises if a range went missing whole, which would leave the other figures in balance."""
    for kind, planned in accounts.ranges_planned.items():
        if (done := sum(of == kind for of, _ in accounts.ranges)) != planned:
            raise RunError(f"only {done:,} of the {planned:,} parts of the {kind} files were read")


def _funnel(accounts: Accounts, kind: Kind, kept: int) -> dict[str, Any]:
    counts = {reason: n for (of, reason), n in accounts.rejected.items() if of == kind and n}
    rejected = {reason: counts[reason] for reason in reasons.in_order(counts)}
    if accounts.read[kind] != kept + sum(rejected.values()):
        raise RunError(
            f"the accounts do not add up: {accounts.read[kind]:,} {kind}s were read, "
            f"{kept:,} kept and {sum(rejected.values()):,} rejected. "
            "A transform dropped or repeated rows; DropRows drops them under a reason"
        )
    return {"read": accounts.read[kind], "kept": kept, "rejected": rejected}


def _fields(statistics: Statistics, kind: Kind) -> dict[str, list[str]]:
    taken: dict[str, list[str]] = {}
    for field, column in sorted(
        (field, column) for of, field, column in statistics[FIELDS_TAKEN] if of == kind
    ):
        taken.setdefault(field, []).append(column)
    return taken


def _fields_by_source(statistics: Statistics, kind: Kind) -> dict[str, dict[str, list[str]]]:
    taken: dict[str, dict[str, list[str]]] = {}
    for of, source, field, column in sorted(statistics[FIELDS_BY_SOURCE]):
        if of == kind:
            taken.setdefault(source, {}).setdefault(field, []).append(column)
    return taken
