"""Groups that all fail and agree on one other answer, as they do where the gold is wrong."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollsift.data import arrow_types, columns
from rollsift.data.reasons import Kind
from rollsift.report import quotes
from rollsift.report.excerpts import SHORT, excerpt, shorten
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, group_link, note, table
from rollsift.report.tables import Tables, once, texts

_AGREEING, _SHOWN = 0.8, 20
_NO_ANSWER = "('', '[invalid]', 'none', 'null', 'nan')"  # as trainers store it


class Suspect(NamedTuple):
    """A group whose gold may be wrong. Those on which most rollouts agree sort first."""

    minus_agreeing: int
    place: tuple[int, ...]  # the numbers in the id of one of its rollouts
    group_id: str
    size: int
    answer: str
    gold: str
    prompt: str

    def where(self, run: FinishedRun) -> str:
        return run.row(Kind.ROLLOUT, *self.place[:2])


class Suspects(NamedTuple):
    """How many groups were found, the first of them, and whether some could not be looked at."""

    groups: int
    first: Sequence[Suspect]
    is_sample: bool


@once
def _found(run: FinishedRun) -> Suspects:
    found = {each.group_id: each for each in _by_text(run)}
    if is_sample := run.texts.is_sample:
        by_pred, is_sample = _by_pred(run.tables)
        found = {each.group_id: each for each in by_pred} | found
    first = sorted(found.values())[:_SHOWN]
    if lacking := [each.group_id for each in first if not each.prompt]:
        sql = "SELECT group_id, prompt FROM groups WHERE group_id IN (FROM ids)"
        prompts = dict(run.tables.rows(sql, ids=texts(lacking)))
        first = [
            each._replace(prompt=each.prompt or shorten(prompts[each.group_id] or "", SHORT))
            for each in first
        ]
    return Suspects(len(found), first, is_sample)


def _by_text(run: FinishedRun) -> Iterator[Suspect]:
    """Yields the suspects among the groups whose text is at hand."""
    if not (failing := quotes.failing_groups(run)):
        return
    from rollsift.report.agreement import agreed_answers
    from rollsift.rewards.inputs import holds_media

    rollouts = [(group, id) for group, ids in failing for id in ids]
    batch = quotes.with_text(run, [id for _, id in rollouts])
    prompts, golds = batch[columns.PROMPT], batch[columns.GROUND_TRUTH]
    if holds_media(batch) or arrow_types.is_token_ids(prompts.type):
        return
    sizes = np.array([len(ids) for _, ids in failing])
    starts, absent = arrow_types.starts_of(sizes), columns.to_mask(batch[columns.ITEM].is_null())
    whole = ~np.logical_or.reduceat(absent, starts)
    for row, size, answer, agreeing in agreed_answers(
        batch, starts[whole], sizes[whole], _AGREEING
    ):
        group, id = rollouts[row]
        quoted = (excerpt(values, row, SHORT) for values in (golds, prompts))
        yield Suspect(-agreeing, tuple(map(int, id.split("-"))), group, size, answer, *quoted)


def _by_pred(tables: Tables) -> tuple[list[Suspect], bool]:
    """Returns the suspects by the answers in scores/, and whether those leave groups unchecked."""
    if not tables.rows("SELECT 1 FROM scores WHERE pred NOTNULL LIMIT 1"):
        return [], True
    rows = tables.rows(
        f"""
        SELECT -agreeing, first, group_id, scored, answer, ground_truth FROM (
            SELECT group_id, replace(pred, ' ', '') AS spelling, min(pred) AS answer,
                count(*) AS agreeing, min(rollout_id) AS first
            FROM all_scored WHERE group_id IN (
                SELECT group_id FROM groups WHERE pass_rate = 0 AND scored >= {quotes.LEAST_FAILING}
            ) GROUP BY group_id, spelling
        ) JOIN groups USING (group_id) WHERE agreeing >= {_AGREEING} * scored
            AND lower(spelling) NOT IN {_NO_ANSWER} AND ground_truth NOTNULL
        """
    )
    if not rows:
        return [], False
    from rollsift.report.agreement import is_another

    return [
        Suspect(
            votes, tuple(map(int, id.split("-"))), group, size, answer, shorten(gold, SHORT), ""
        )
        for votes, id, group, size, answer, gold in rows
        if is_another(answer, gold)
    ], False


def draw(run: FinishedRun) -> Iterator[Html]:
    total, first, is_sample = _found(run)
    if total:
        rows = (
            [
                (group_link(each.prompt, each.group_id), el("p.where", each.where(run))),
                *(each.gold, each.answer, f"{-each.minus_agreeing:,} of {each.size:,}"),
            ]
            for each in first
        )
        said = (
            f"In {count(total, 'group')}, every rollout fails and nearly all give one answer. "
            "The gold may be wrong, or the grader may not know that form of it."
        )
        said += " Only a sample of this input was looked at." * is_sample
        yield card(
            "Suspect golds",
            note(said),
            table(("Prompt", "Gold", "They say", "Rollouts#"), rows),
            wide=True,
        )


def figures(run: FinishedRun) -> dict[str, Any]:
    if not quotes.has_golds(run):
        return {}
    first = [
        {"at": s.where(run), "group_id": s.group_id, "gold": s.gold, "answer": s.answer}
        | {"agreeing": -s.minus_agreeing, "size": s.size}
        for s in _found(run).first
    ]
    found = {"groups": _found(run).groups, "is_sample": _found(run).is_sample, "first": first}
    return {"suspect_golds": found}
