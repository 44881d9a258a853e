"""The page of one group, and the card of one row."""

from collections.abc import Mapping, Sequence

from rollsift.data import columns, ledger, messages
from rollsift.report.excerpts import shorten
from rollsift.report.markup import (
    Content,
    Html,
    count,
    el,
    name,
    note,
    table,
    void,
)
from rollsift.settings.flags import check
from rollsift.viewer.formulas import draw_answer
from rollsift.viewer.group_texts import details_of, prompt_of
from rollsift.viewer.groups import Group
from rollsift.viewer.history import History
from rollsift.viewer.layout import Asked, Layout, page_number
from rollsift.viewer.media import needs_player
from rollsift.viewer.outcomes import Fates, answer_of
from rollsift.viewer.repeats import Repeats
from rollsift.viewer.rows import Row
from rollsift.viewer.transcripts import raw_switch, transcript
from rollsift.viewer.turns import Turn, only_text, turns_of, with_written_calls, without_template

ROLLOUTS_ON_A_PAGE = 64
_MARKS = {"right": "✓ ", "wrong": "✗ "}


class GroupPage(Layout):
    """Draws a group with its rollouts, or a row alone for another page."""

    def group(self, asked: Asked) -> Html:
        found = self._run.groups.with_ids([asked.get("id", "")])
        check(found, "this run has no such group")
        group, page = found[0], page_number(asked)
        rows = self._run.rollouts(group)
        prompt, first = prompt_of(group, rows), page * ROLLOUTS_ON_A_PAGE
        shown = rows[first : first + ROLLOUTS_ON_A_PAGE]
        facts: dict[str, Content] = dict(details_of(group))
        if "gold" in facts:
            facts["gold"] = draw_answer(facts["gold"])
        return self._page(
            f"Group of {count(group[ledger.SIZE], 'rollout')}",
            el(
                "div.card.asked",
                el("header", el("h3", "Prompt"), el("code", group[columns.GROUP_ID]), raw_switch()),
                _prompt(prompt, []),
                _facts(facts),
                self._answers(shown, group),
            ),
            el("div.rollouts", (self.row(row, prompt, group, rows) for row in shown)),
            self._more("group", asked, first + ROLLOUTS_ON_A_PAGE < len(rows)),
            note(self._run.unlisted(group, rows)),
            History(self._run, self._token, self._title).of(group),
        )

    def row(
        self, row: Row, known: list[Turn], group: Group | None = None, others: Sequence[Row] = ()
    ) -> Html:
        """Returns a row's card.

        `known` is the prompt that the page has shown already, and `others` are all the rows of
        the group, with which it may have tied.
        """
        manifest = self._run.manifest
        columns_left, answer = row.others(1000, group), answer_of(row, manifest, group)
        own = [key for key in columns_left if key.startswith(columns.reward_column(""))]
        facts = row.figures | {key: name(columns_left.pop(key)) for key in own}
        fate = Fates(others, manifest).of(row)
        is_kept, media = not row.listed.get(ledger.REASON), self._media(row)
        prompt = _prompt(row.transcript[0], known)
        reply = None if media else _response(row)
        listed = table(("Column", "Value"), columns_left.items())
        return el(
            ".".join(filter(None, ("article.card", row.verdict, "kept" if is_kept else "dropped"))),
            el(
                "header",
                el("b.verdict", _MARKS[row.verdict], row.verdict.title()) if row.verdict else None,
                None if answer is None else el("span.answer", _answer(answer)),
                el("span.cut-off", "cut off") if row.is_cut_off else None,
                el("h3", row.title),
                raw_switch() if prompt or reply else None,
            ),
            el(
                "p.fate",
                el("b", "Kept" if is_kept else "Dropped"),
                fate.partition(":")[2] if is_kept else f" {fate}",
                f" ({row.place})" if row.place and not known else None,
            ),
            Repeats(self._run, self._token, self._title).of(row),
            _facts(facts),
            el("div.asked", prompt) if prompt else None,
            media or reply,
            note(row.lacking) if row.lacking else None,
            el("details.rest", el("summary", "Entries and other columns"), listed)
            if columns_left
            else None,
            id=_anchor(row),
        )

    def _answers(self, rows: list[Row], group: Group) -> Content:
        """Returns how often each answer was given, with a link to its first rollout."""
        same: dict[tuple[str, str | None], list[Row]] = {}
        for row in rows:
            same.setdefault((row.verdict, answer_of(row, self._run.manifest, group)), []).append(
                row
            )
        links = [
            el(
                f"a.{verdict or 'unjudged'}",
                _MARKS.get(verdict),
                verdict if answer is None else _answer(answer),
                el("small", f" \u00d7{len(each)}"),
                href=f"#{_anchor(each[0])}",
            )
            for (verdict, answer), each in same.items()
            if verdict or answer is not None
        ]
        return el("nav.answers", links, aria_label="Answers") if links else None

    def _media(self, row: Row) -> Content:
        if not (media := self._run.media.of(row)):
            return None
        if fault := self._run.media.fault(row, media):
            return el("p.warning", fault)
        address = self._link("media", group=row.listed[columns.GROUP_ID] or "", rollout=row.id)
        still, alt = Html(f"{address}&amp;still=1"), f"The response of rollout {row.id}"
        where = el("p.where", shorten(media.path, 80))
        if needs_player(media):
            clip = el("video", src=address, controls="", loop="", preload="metadata")
            return clip, void("img", src=still, alt=alt), where
        return el("a", void("img", src=address, alt=alt), href=address, title="Full size"), where


def _anchor(row: Row) -> str:
    return f"rollout-{row.id or id(row)}"


def _answer(answer: str) -> Html:
    return draw_answer(answer) if answer else el("em", "no answer found")


def _facts(facts: Mapping[str, Content]) -> Html:
    return el("h4", (el("span.fact", f"{key} ", el("b", value)) for key, value in facts.items()))


def _prompt(turns: list[Turn], known: list[Turn]) -> Content:
    """Returns a prompt from where it parts from the `known` one, such as after a system prompt."""
    if turns == known:
        return None
    own, shared = without_template(turns), without_template(known)
    start = next((at for at, (a, b) in enumerate(zip(own, shared, strict=False)) if a != b), 0)
    return transcript(own[start:], turns[0].text if len(turns) == 1 else None)


def _response(row: Row) -> Content:
    asked, reply = row.chats
    turns = turns_of(with_written_calls(reply), messages.all_words(asked[-1:]))
    return transcript(turns, only_text(reply))
