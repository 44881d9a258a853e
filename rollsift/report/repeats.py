"""Prompts that come more than once, and those whose copies have different golds."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from rollsift.curation.repeats import describe
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.report.finished_run import FinishedRun
from rollsift.report.surveys import KEPT_PROMPTS
from rollsift.report.tables import once

_SHOWN, _SUSPECT_SIZE = 5, 100
_PARTED = (
    " Each gold has a group of its own. If that column holds the model's answers, "
    "--group_by names another key."
)


class Copies(NamedTuple):
    """How many distinct prompts have copies or several golds, and the places of the first few."""

    checked: int
    is_sample: bool
    repeated: int
    conflicting_golds: int
    commonest: list[tuple[str, int]]  # with its number of copies
    conflicts: list[list[str]]  # of one gold, and of another

    def among(self) -> str:
        return describe(self.checked, self.is_sample)


@once
def copies_in(run: FinishedRun) -> Copies:
    """Returns the copies among the groups, or else among the prompts that were kept."""
    if run.accounts.group_sizes:
        return _in_groups(run)
    found = run.statistics[KEPT_PROMPTS]
    repeated, differ = found.repeated(), found.conflicting()
    pairs = (sorted((found.low_at[n], found.high_at[n])) for n in differ[:_SHOWN])
    return Copies(
        *(len(found.hashes), found.is_sample, len(repeated), len(differ)),
        [(run.place(run.kind, found.low_at[n]), int(found.copies[n])) for n in repeated[:_SHOWN]],
        [[run.place(run.kind, position) for position in pair] for pair in pairs],
    )


def _in_groups(run: FinishedRun) -> Copies:
    tables = run.tables
    # At another step of training, the same prompt is no repeat.
    key, usable = "hash(prompt_digest, step)", "scored > 0 AND prompt_digest NOTNULL"
    counts = tables.rows(f"SELECT count(*), count(DISTINCT {key}) FROM groups WHERE {usable}")
    groups, checked = counts[0] if counts else (0, 0)
    if groups == checked:
        return Copies(checked, False, 0, 0, [], [])
    tables.rows(
        rf"""
        CREATE TABLE copies AS
        SELECT count(*) AS copies, min(place) AS first, min(gold) < max(gold) AS differ,
            list_sort([arg_min(place, gold + place), arg_max(place, gold - place)]) AS pair
        FROM (
            SELECT {key} AS prompt, place, trim(ground_truth, E' \t\n\r') AS trimmed,
                CASE WHEN trimmed <> '' THEN hash(trimmed)::HUGEINT << 60 END AS gold
            FROM groups WHERE {usable}
        ) GROUP BY prompt HAVING count(*) > 1
        """
    )
    ((repeated, differ),) = tables.rows("SELECT count(*), count(*) FILTER (differ) FROM copies")
    most = tables.rows(f"SELECT first, copies FROM copies ORDER BY 2 DESC, 1 LIMIT {_SHOWN}")
    pairs = tables.rows(f"SELECT pair FROM copies WHERE differ ORDER BY 1 LIMIT {_SHOWN}")
    places = [*(first for first, _ in most), *(place for (pair,) in pairs for place in pair)]
    firsts = tables.rows(
        "SELECT place, array_to_string(min(string_split(rollout_id, '-')::BIGINT[])[:2], '-') "
        "FROM scores JOIN (FROM groups SEMI JOIN shown USING (place)) USING (group_id) GROUP BY 1",
        shown=pa.table({"place": places}),
    )
    where = {place: run.where(id) for place, id in firsts}
    commonest = [(where[first], copies) for first, copies in most]
    conflicts = [[where[place] for place in pair] for (pair,) in pairs]
    return Copies(checked, False, repeated, differ, commonest, conflicts)


def repeat_warnings(run: FinishedRun, config: Mapping[str, Any]) -> Iterator[str]:
    """Yields the summary's warnings of repeated prompts, which only the whole run can show."""
    accounts, found, grouped = run.accounts, copies_in(run), bool(run.accounts.group_sizes)
    if found.repeated:
        how = "in more than one group" if grouped else "kept more than once"
        advice = "" if grouped else " --dedupe keeps the first."
        yield (
            f"Repeated prompts, {how}: {found.repeated:,} of {found.among()}, "
            f"up to {found.commonest[0][1]:,} times.{advice}"
        )
    if found.conflicting_golds:
        parted = _PARTED * (grouped and not config.get("group_by"))
        among = f"{found.conflicting_golds:,} of {found.among()}"
        yield f"Prompts whose copies have different ground truths: {among}.{parted}"
    by_text = not config.get("group_by") and all(
        field != "prompt_id" for _, field, _ in run.statistics[FIELDS_TAKEN]
    )
    were_read = any(file.kind == Kind.ROLLOUT for file in accounts.inputs)
    if by_text and were_read and accounts.group_sizes and not config.get("group_size"):
        yield from _merged_copies(accounts)


def usual_size(accounts: Accounts) -> int:
    return max(
        accounts.group_sizes, key=lambda size: (accounts.group_sizes[size], -size), default=0
    )


def _merged_copies(accounts: Accounts) -> Iterator[str]:
    """Warns of groups whose size gives away that, without ids, copies of a prompt became one."""
    sizes, usual = accounts.group_sizes, usual_size(accounts)
    larger = {size: count for size, count in sizes.items() if size > usual}
    advice = "--group_by or --prompt_id_field keeps copies apart; --group_size states the size."
    regular = usual > 1 and sizes[usual] >= 0.75 * sum(sizes.values())
    if regular and larger and not any(size % usual for size in larger):
        yield (
            f"Prompts seem to be repeated: most groups have {usual:,} rollouts, and "
            f"{sum(larger.values()):,} a multiple of that, up to {max(larger):,}. {advice}"
        )
    elif max(sizes) >= _SUSPECT_SIZE:
        yield (
            f"Prompts may be repeated: up to {max(sizes):,} rollouts have the same prompt, "
            f"and so are one group. {advice}"
        )
