"""What `rollsift show` prints."""

import os
import textwrap
from collections.abc import Iterator
from itertools import pairwise

from rollsift.data import columns, ledger, reasons
from rollsift.redaction import printable
from rollsift.report.markup import count, number, share
from rollsift.report.texts import shorten
from rollsift.settings.flags import check
from rollsift.viewing.groups import Filters, Group
from rollsift.viewing.query import Query
from rollsift.viewing.rows import Row, Turn
from rollsift.viewing.run import Run
from rollsift.viewing.ungrouped import Ungrouped

_IN_FULL, _LISTED = 10, 50
_LONGEST_VALUE = 200


def show(run: Run, text: str) -> str:
    """Raises if nothing matches."""
    check(query := Query(text), "show needs an id, or some words of a prompt")
    groups, total, alone, notes = [], 0, [], []
    if (rollout := run.rollout(query)) and (of := rollout.listed[columns.GROUP_ID]):
        groups = run.groups.with_ids([of])
    if rollout and not groups:
        alone = [rollout]
    elif not rollout:
        groups, total = run.groups.find(Filters(query), "earliest step", _LISTED)
        first = groups[0] if groups else {}
        if not (query.may_be_group_id and first.get(columns.GROUP_ID, "").startswith(query.text)):
            query = Query(text, is_id=first.get("prompt_id") == query.text)
            alone = (search := Ungrouped(run)).find(query, _IN_FULL + 1, with_counted=not groups)
            notes = list(filter(None, [search.unsearched()]))
    nothing = f"no id and no prompt in {run.folder} matches {shorten(query.text, 200)!r}"
    check(groups or alone, ". ".join([nothing, *notes]))
    parts = ["\n".join(_group(run, group)) for group in groups[:_IN_FULL]]
    if total > _IN_FULL:
        listed = list(zip(groups, gists(groups, 60), strict=True))[_IN_FULL:]
        rest = (f"  {group[columns.GROUP_ID]}  {_line(group, gist)}" for group, gist in listed)
        parts.append("\n".join([f"{total - _IN_FULL:,} more match. An id shows its group:", *rest]))
    parts += ("\n".join(_row(row, True)) for row in alone[:_IN_FULL])
    parts += ["More rows match. More words narrow them down."] * (len(alone) > _IN_FULL)
    return printable("\n\n".join([*parts, *notes]))


def facts_of(group: Group) -> dict[str, str]:
    """Those that it has, but for its prompt."""
    rate, reason = group[ledger.PASS_RATE], group[ledger.REASON]
    facts = {
        "step": group["step"],
        "prompt id": group["prompt_id"],
        "source": group["data_source"],
        "gold": group["ground_truth"],
        "mean reward": number(group["reward_mean"]),
        "pass rate": None if rate is None else share(rate),
        "outcome": f"{reason}: {reasons.describe(reason)[1]}" if reason else "kept",
    }
    return {k: shorten(str(v), _LONGEST_VALUE) for k, v in facts.items() if v is not None}


def prompt_of(group: Group, rows: list[Row]) -> list[Turn]:
    known = (row.transcript[0] for row in rows if row.transcript[0])
    return next(known, [Turn("", group[columns.PROMPT] or "")])


def gists(groups: list[Group], most: int) -> list[str]:
    """Each prompt in a line. A long one is shown from where it parts from the others' template."""
    prompts = [" ".join((group[columns.PROMPT] or "").split()) for group in groups]
    shared: dict[str, int] = {}
    for pair in pairwise(sorted(set(prompts))):
        length = os.path.commonprefix(pair).rfind(" ") + 1  # noqa: RUF071 (these are no paths)
        shared |= {text: max(length, shared.get(text, 0)) for text in pair}

    def gist(text: str) -> str:
        if (start := min(shared.get(text, 0), len(text) - most)) < most // 4:
            return shorten(text, most)
        start = max(0, text.rfind(" ", 0, start - 20) + 1)  # with the few words before
        return f"[…] {text[start : start + most]}{' […]' * (start + most < len(text))}"

    return list(map(gist, prompts))


def _line(group: Group, prompt: str) -> str:
    step = "" if group["step"] is None else f"step {group['step']}, "
    return f"{step}mean reward {number(group['reward_mean'])}: {prompt}"


def _group(run: Run, group: Group) -> Iterator[str]:
    rows = run.rollouts(group)
    yield f"Group {group[columns.GROUP_ID]}, {count(group[ledger.SIZE], 'rollout')}"
    yield from (_named(name, value) for name, value in facts_of(group).items())
    yield from _turns("prompt", asked := prompt_of(group, rows))
    for row in rows:
        yield ""
        is_other = row.transcript[0] != asked
        yield from (textwrap.indent(line, "  ") for line in _row(row, is_other, group))
    if unlisted := run.unlisted(group, rows):
        yield f"\n  {unlisted}"


def _row(row: Row, with_prompt: bool, group: Group | None = None) -> Iterator[str]:
    figures = "".join(f"{name} {value}, " for name, value in row.figures.items())
    yield f"{row.title}: {figures}{' '.join(row.fate.splitlines())}"
    if row.place and with_prompt:
        yield _named("from", row.place)
    yield from (_named(name, value) for name, value in row.others(_LONGEST_VALUE, group).items())
    asked, reply = row.transcript
    yield from _turns("prompt", asked if with_prompt else [])
    yield from _turns("response", reply)
    if row.lacking:
        yield f"  {row.lacking}"


def _turns(what: str, turns: list[Turn]) -> Iterator[str]:
    """A bar leads each line, so that no text can pass for one of ours."""
    for label, text in turns:
        yield f"  {' '.join(label.split()) or what}:"
        yield from (f"  | {line}".rstrip() for line in text.replace("\r\n", "\n").split("\n"))


def _named(name: str, value: str) -> str:
    return f"  {' '.join(f'{name}: {value}'.splitlines())}"
