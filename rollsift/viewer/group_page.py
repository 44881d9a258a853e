"""The page of one group, and the card of one row."""

from collections.abc import Iterator, Mapping

from rollsift.data import columns, ledger
from rollsift.media.files import is_video
from rollsift.media.responses import CLIP, kind_of
from rollsift.report.excerpts import shorten
from rollsift.report.markup import (
    Content,
    Html,
    card,
    count,
    el,
    in_full,
    name,
    note,
    table,
    void,
)
from rollsift.settings.flags import check
from rollsift.viewer.group_texts import details_of, prompt_of
from rollsift.viewer.groups import Group
from rollsift.viewer.history import History
from rollsift.viewer.layout import Asked, Layout, page_number
from rollsift.viewer.rows import REASONING, Row, Turn

_ROLLOUTS_ON_A_PAGE = 64


class GroupPage(Layout):
    """Draws a group with its rollouts, or a row alone for another page."""

    def group(self, asked: Asked) -> Html:
        found = self._run.groups.with_ids([asked.get("id", "")])
        check(found, "this run has no such group")
        group, page = found[0], page_number(asked)
        rows = self._run.rollouts(group)
        prompt, first = prompt_of(group, rows), page * _ROLLOUTS_ON_A_PAGE
        shown = (self.row(row, prompt, group) for row in rows[first : first + _ROLLOUTS_ON_A_PAGE])
        return self._page(
            f"Group of {count(group[ledger.SIZE], 'rollout')}",
            card(
                el("code", group[columns.GROUP_ID]),
                _facts(details_of(group)),
                el("div.asked", _turns(prompt)),
            ),
            el("div.rollouts", shown),
            self._more("group", asked, first + _ROLLOUTS_ON_A_PAGE < len(rows)),
            note(self._run.unlisted(group, rows)),
            History(self._run, self._token, self._title).of(group),
        )

    def row(self, row: Row, known: list[Turn], group: Group | None = None) -> Html:
        """A row's card. `known` is the prompt that the page has shown already."""
        others, (prompt, reply) = row.others(1000, group), row.transcript
        own = [key for key in others if key.startswith(columns.reward_column(""))]
        facts = row.figures | {key: name(others.pop(key)) for key in own}
        listed = table(("Column", "Value"), others.items())
        return el(
            "article.card" if row.listed.get(ledger.REASON) else "article.card.kept",
            el("h3", row.title),
            note(row.fate, f" ({row.place})" if row.place and not known else None),
            _facts(facts),
            _turns(prompt) if prompt != known else None,
            self._media(row) or _turns(reply),
            note(row.lacking) if row.lacking else None,
            el("details", el("summary", "Entries and other columns"), listed) if others else None,
            id=f"rollout-{row.id or id(row)}",
        )

    def _media(self, row: Row) -> Content:
        if not (media := self._run.media.of(row)):
            return None
        if fault := self._run.media.fault(row, media):
            return el("p.warning", fault)
        address = self._link("media", group=row.listed[columns.GROUP_ID] or "", rollout=row.id)
        still, alt = Html(f"{address}&amp;still=1"), f"The response of rollout {row.id}"
        # An animated GIF, WebP or PNG plays as a picture.
        is_named_clip = not media.content and kind_of(media) == CLIP
        if is_video(media.content) or (is_named_clip and not media.path.lower().endswith(".gif")):
            clip = el("video", src=address, controls="", loop="", preload="metadata")
            return clip, void("img", src=still, alt=alt), el("p.where", shorten(media.path, 80))
        return void("img", src=address, alt=alt), el("p.where", shorten(media.path, 80))


def _facts(facts: Mapping[str, str]) -> Html:
    return el("h4", (el("span.fact", f"{key} ", el("b", value)) for key, value in facts.items()))


def _turns(turns: list[Turn]) -> Iterator[Content]:
    for label, text in turns:
        said = el("div.text", in_full(text) or el("em", "empty"), tabindex="0")
        if label == REASONING:
            yield el("details", el("summary", f"Reasoning, {count(len(text), 'character')}"), said)
        else:
            yield el("p.where", label) if label else None, said
