"""What `rollsift show` prints."""

import textwrap
from collections.abc import Iterator

from rollsift.data import columns, ledger
from rollsift.redaction import printable
from rollsift.report.excerpts import shorten
from rollsift.report.markup import count, number
from rollsift.rewards.answers import PRED
from rollsift.settings.flags import check
from rollsift.viewer.group_texts import LONGEST_VALUE, details_of, gists, prompt_of
from rollsift.viewer.groups import Filters, Group
from rollsift.viewer.outcomes import Fates, answer_of
from rollsift.viewer.query import Query
from rollsift.viewer.rows import Row
from rollsift.viewer.run import Run
from rollsift.viewer.turns import CALL, Turn, arguments_of
from rollsift.viewer.ungrouped import Ungrouped

_IN_FULL, _LISTED = 10, 50


def show(run: Run, text: str) -> str:
    """Returns the groups and rows that match an id or some words, as text.

    Raises if there are none.
    """
    check(query := Query(text), "show needs an id, or some words of a prompt")
    groups, total, alone, notes = [], 0, [], []
    if group := run.group_of(query):
        groups = [group]
    elif rollout := run.rollout(query):
        alone = [rollout]
    else:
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
    parts += ("\n".join(_row(run, row, True, Fates([], run.manifest))) for row in alone[:_IN_FULL])
    parts += ["More rows match. More words narrow them down."] * (len(alone) > _IN_FULL)
    return printable("\n\n".join([*parts, *notes]))


def _line(group: Group, prompt: str) -> str:
    step = "" if group["step"] is None else f"step {group['step']}, "
    if group.get(columns.STOPPED_EARLY):
        return f"{step}stopped early: {prompt}"
    return f"{step}mean reward {number(group['reward_mean'])}: {prompt}"


def _group(run: Run, group: Group) -> Iterator[str]:
    rows = run.rollouts(group)
    yield f"Group {group[columns.GROUP_ID]}, {count(group[ledger.SIZE], 'rollout')}"
    yield from (_named(name, value) for name, value in details_of(group).items())
    yield from _turns("prompt", asked := prompt_of(group, rows))
    fates = Fates(rows, run.manifest)
    for row in rows:
        yield ""
        is_other = row.transcript[0] != asked
        yield from (textwrap.indent(line, "  ") for line in _row(run, row, is_other, fates, group))
    if unlisted := run.unlisted(group, rows):
        yield f"\n  {unlisted}"


def _row(
    run: Run, row: Row, with_prompt: bool, fates: Fates, group: Group | None = None
) -> Iterator[str]:
    figures = (f"{name} {value}" for name, value in row.figures.items())
    fate = " ".join(fates.of(row).splitlines())
    known = (row.verdict, "cut off" * row.is_cut_off, *figures, fate)
    yield f"{row.title}: {', '.join(filter(None, known))}"
    if (answer := answer_of(row, run.manifest, group)) is not None:
        yield _named("extracted answer", answer or "none found")
    if row.place and with_prompt:
        yield _named("from", row.place)
    for name, value in row.others(LONGEST_VALUE, group).items():
        if (name, value) != (PRED, answer):
            yield _named(name, value)
    asked, reply = row.transcript
    yield from _turns("prompt", asked if with_prompt else [])
    yield from _turns("response", reply)
    media = run.media.of(row)
    for said in filter(None, (media and run.media.fault(row, media), row.lacking)):
        yield f"  {' '.join(said.splitlines())}"


def _turns(what: str, turns: list[Turn]) -> Iterator[str]:
    """Yields a transcript's lines. A bar leads each, so that no text can pass for one of ours."""
    is_numbered = bool(turns) and turns[-1].number > 1
    for turn in turns:
        label = f"{f'{turn.number}. ' * is_numbered}{turn.label or what}"
        for name, text, _ in arguments_of(turn) if turn.kind == CALL else [("", turn.text, "")]:
            yield f"  {' '.join((f'{label}, {name}' if name else label).split())}:"
            yield from (f"  | {line}".rstrip() for line in text.replace("\r\n", "\n").split("\n"))


def _named(name: str, value: str) -> str:
    return f"  {' '.join(f'{name}: {value}'.splitlines())}"
