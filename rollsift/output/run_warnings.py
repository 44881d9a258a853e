"""What the manifest and the summary warn of, from a whole run's accounts and statistics."""

from collections.abc import Iterator, Mapping
from typing import Any

from rollsift.curation import mixing, splits
from rollsift.data import reasons
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistics
from rollsift.generation.rollouts import generation_warnings
from rollsift.groups import filtering
from rollsift.groups.grouping import IDS_WITH_SEVERAL_TEXTS
from rollsift.groups.joining import TEMPLATES
from rollsift.history.figures import history_warnings
from rollsift.output import spending
from rollsift.output.exports.accounts import export_warnings
from rollsift.readers.conversations import turn_warnings
from rollsift.readers.ranges import FIRST_MALFORMED, WARNINGS
from rollsift.report.alarms import alarms
from rollsift.report.finished_run import FinishedRun
from rollsift.report.pooling import pooling_warnings
from rollsift.report.repeats import repeat_warnings
from rollsift.rewards.budget import CALLS, FAILURES, commonest_failure

ONE_ROLLOUT_EACH = (
    "Every group has one rollout, so every advantage is 0. --group_by names another key."
)


def run_warnings(
    run: FinishedRun,
    config: Mapping[str, Any],
    funnels: dict[Kind, dict[str, Any]],
    rewards: dict[str, Any],
    exports: dict[str, Any],
) -> Iterator[str]:
    """Yields all of a run's warnings, in order.

    `funnels`, `rewards` and `exports` are as the manifest has them.
    """
    accounts, statistics = run.accounts, run.statistics
    for kind in Kind:
        if kind in statistics[FIRST_MALFORMED]:
            position, detail = statistics[FIRST_MALFORMED][kind].items[0]
            count = accounts.rejected[kind, Reason.MALFORMED_ROW]
            first = f"{accounts.locate(kind, position)}: {detail[:200]}"
            yield f"Malformed {kind} rows: {count:,}. The first is {first}"
    yield from history_warnings(statistics)
    yield from generation_warnings(accounts, statistics, config)
    if failed := statistics[FAILURES].total():
        reward, failure, count = commonest_failure(statistics)
        yield (
            f"{failed:,} of {statistics[CALLS].total():,} reward calls failed. "
            f"The commonest failure ({count:,}) is {failure.reason} in {reward}: {failure.detail}"
        )
    for name, about in rewards.items():
        if accounts.group_sizes and not about["scored"] and not about["failures"]:
            yield f"The reward {name} gave no rollout a score."
    yield from _join_and_groups(accounts, statistics)
    yield from pooling_warnings(run, config)
    kept_groups, target = accounts.groups_kept, statistics[filtering.PASSED].limit
    if kept_groups < target and not config.get("sample"):
        total = accounts.group_sizes.total()
        yield f"--target_groups is {target:,}, but only {kept_groups:,} of {total:,} groups passed."
    yield from sorted(statistics[mixing.WARNINGS])
    yield from _unmixed_exports(statistics, funnels[Kind.ROLLOUT], exports)
    yield from splits.split_warnings(statistics, config.get("test_size"))
    if not funnels[main := accounts.kind_written()]["kept"]:
        yield _nothing_kept(funnels, main)
    yield from (alarm.text for alarm in alarms(run))
    yield from spending.reuse_warnings(statistics, config)
    yield from filtering.filter_warnings(statistics)
    yield from sorted(statistics[WARNINGS])
    yield from repeat_warnings(run, config)
    yield from export_warnings(statistics, exports)


def _join_and_groups(accounts: Accounts, statistics: Statistics) -> Iterator[str]:
    if statistics[TEMPLATES] and (count := accounts.rejected[Kind.ROLLOUT, Reason.NO_PROMPT]):
        yield (
            f"Rollouts whose text is that of no kept prompt in the chat template of "
            f"{min(statistics[TEMPLATES])}: {count:,}. Unless their prompts are absent or were not "
            "kept, the trainer had another template, other settings for it, or cut the prompts."
        )
    if count := accounts.rejected[Kind.ROLLOUT, Reason.AMBIGUOUS_PROMPT]:
        yield (
            f"Rollouts that were left out because several prompts fit them: {count:,}. To tell "
            "which is theirs they need its id, gold, options or media. --dedupe keeps the first "
            "of the prompts that differ only in their gold."
        )
    if count := statistics[IDS_WITH_SEVERAL_TEXTS]:
        yield f"Groups in which one prompt id has several prompt texts: {count:,}."
    if set(accounts.group_sizes) == {1} and accounts.group_sizes[1] > 1:
        yield ONE_ROLLOUT_EACH
    mostly_alone = 2 * accounts.group_sizes[1] > accounts.group_sizes.total()
    yield from turn_warnings(statistics, mostly_alone or statistics[IDS_WITH_SEVERAL_TEXTS] > 0)


def _unmixed_exports(
    statistics: Statistics, rollouts: dict[str, Any], exports: dict[str, Any]
) -> Iterator[str]:
    """Warns of the exports that saw more than --mix kept, since they come before it."""
    groups = statistics[mixing.TAKEN].total()
    if groups == statistics[mixing.OFFERED].total() == 0 or not rollouts["read"]:
        return
    mixed = {
        "groups": groups,
        "rollouts": rollouts["kept"] + rollouts["rejected"].get(Reason.NOT_SELECTED, 0),
    }
    if names := [name for name, about in exports.items() if about["seen"] > mixed[about["unit"]]]:
        yield (
            f"These exports do not have the shares of --mix: {', '.join(names)}. They also draw "
            "on the groups that it or the filters dropped. For mixed ones, run with --k all, and "
            "export from that output."
        )


def _nothing_kept(funnels: dict[Kind, dict[str, Any]], main: Kind) -> str:
    # When no prompt is left, the rollouts only follow from that.
    lost = funnels[Kind.PROMPT]["rejected"]
    no_prompt_left = lost and not funnels[Kind.PROMPT]["kept"] and Reason.NO_ROLLOUTS not in lost
    kind = Kind.PROMPT if no_prompt_left else main
    rejected = funnels[kind]["rejected"]
    if not rejected:
        return f"Nothing was kept: the {kind} files have no rows."
    # Prompts that were never tried say nothing about why the others failed.
    reason = max(rejected, key=lambda name: (name != Reason.NOT_NEEDED, rejected[name]))
    tried = " that were tried" * (Reason.NOT_NEEDED in rejected)
    most = f"Most {kind}s{tried} ({rejected[reason]:,}) were {reason}"
    return f"Nothing was kept. {most}: {reasons.describe(reason)[1]}."
