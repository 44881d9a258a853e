"""The pages of `rollsift compare --view`. Each side's own pages are served too, under a/ and b/."""

import re
import socket
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from rollsift.data import columns
from rollsift.report.comparison.changes import EVERY, HIGHER, LOWER, Changes, Listed
from rollsift.report.comparison.findings import HEADS, TOO_FEW, Findings, has_changed
from rollsift.report.comparison.metrics import Metric
from rollsift.report.markup import Content, Html, card, count, el, name, note, table
from rollsift.settings.flags import check
from rollsift.viewer.grid_page import ROWS_OF_A_GRID, GridPage, grid
from rollsift.viewer.group_page import GroupPage
from rollsift.viewer.group_texts import details_of, gists, prompt_of
from rollsift.viewer.layout import ON_A_PAGE, Asked, Layout, page_number
from rollsift.viewer.media import has_media
from rollsift.viewer.rows import Row
from rollsift.viewer.run import Run
from rollsift.viewer.server import RunSite, Site, Viewer
from rollsift.viewer.transcripts import raw_switch, transcript
from rollsift.viewer.turns import without_template

_PAIRS_ON_A_PAGE, _MOST_GROUPS, _PREVIEWED = 32, 64, 5
_OF_A_PROMPT = ("prompt id", "source", "gold")


def serve(
    runs: Sequence[Run],
    findings: Findings,
    changes: Changes,
    listening: socket.socket,
    owner: object,
) -> Viewer:
    """Serves the comparison, and each of its runs.

    The database of `changes` stays open as long as its `owner` lasts.
    """

    def sites(token: str) -> dict[str, Site]:
        pages = ComparisonPages(runs, token, findings, changes, owner)
        own = {"": pages.answer, "prompts": pages.prompts, "prompt": pages.prompt}
        sides = zip("ab", runs, findings.titles, strict=True)
        inside = {f"{x}/": RunSite(run, token, f"{x.upper()}: {title}") for x, run, title in sides}
        return {"": Site(runs, own, pages.fault), **inside}

    return Viewer(listening, sites)


class ComparisonPages(Layout):
    """Each public method draws a page, from the parameters in its address."""

    def __init__(
        self, runs: Sequence[Run], token: str, findings: Findings, changes: Changes, owner: object
    ) -> None:
        super().__init__(runs[0], token, "compare")
        self._runs, self._found, self._changes, self._owner = runs, findings, changes, owner
        sides = list(zip(runs, ("a/", "b/"), strict=True))
        self._cards = [GroupPage(run, token, "", folder) for run, folder in sides]
        self._cells = [GridPage(run, token, "", folder) for run, folder in sides]
        self._is_of_media = (
            all(has_media(run.manifest) for run in runs) and not findings.same_responses
        )
        higher, lower = findings.ways.values()
        ways = {HIGHER: f"{count(higher, 'prompt')} higher in B", LOWER: f"{lower:,} lower"}
        self._lists = findings.list_titles() | ({} if findings.same_responses else ways)
        self._lists[EVERY] = "All prompts"

    def _places(self) -> Iterator[tuple[str, str]]:
        yield from (("Answer", ""), ("Prompts", "prompts"), ("Inside A", "a/"), ("Inside B", "b/"))

    def answer(self, asked: Asked) -> Html:
        found = self._found
        metrics = [([found.label(key)], key, each) for key, each in found.shown().items()]
        sources = [
            ([name(source) or el("em", "none"), f"{each.prompts:,}"], found.lead, each)
            for source, each in found.sources().items()
        ]
        moved = [kind for kind in found.list_titles() if found.counts[kind]]
        return self._page(
            found.verdict(),
            self._sides(),
            note(found.coverage()),
            (el("p.warning", text) for text in found.notes),
            self._choices(""),
            None if found.can_move else note(TOO_FEW),
            card("The differences, paired by prompt", self._metrics([""], metrics)),
            card(
                f"{found.lead} by data source",
                note("Of twenty sources that did not change, one will be beyond chance."),
                self._metrics(["Source", "Prompts#"], sources),
            )
            if sources
            else None,
            map(self._preview, moved or [EVERY]),
        )

    def prompts(self, asked: Asked) -> Html:
        kind, page = asked.get("list") or EVERY, page_number(asked)
        check(kind in self._lists, f"list is one of: {', '.join(self._lists)}")
        most = ROWS_OF_A_GRID if self._is_of_media else ON_A_PAGE
        listed, total = self._changes.find(kind, most, page * most)
        said = "The largest changes come first." if listed else "There are none here."
        if kind in (HIGHER, LOWER, EVERY) and not self._found.same_responses:
            said += " Chance alone moves many prompts, so only those that are marked are sure."
        return self._page(
            self._lists[kind],
            self._sides(),
            self._choices(kind),
            note(said),
            self._listed(listed) if self._is_of_media else el("div.card", self._listed(listed)),
            self._more("prompts", asked, (page + 1) * most < total),
        )

    def prompt(self, asked: Asked) -> Html:
        key, step = _whole_number(asked, "key"), _whole_number(asked, "step")
        listed = self._changes.one(key or 0, step)
        check(listed, "the sides have no such prompt in common")
        assert listed
        groups = [
            run.groups.with_ids([group[columns.GROUP_ID] for group in own[:_MOST_GROUPS]])
            for run, own in zip(self._runs, listed.groups, strict=True)
        ]
        rows = [
            [row for group in own for row in run.rollouts(group)]
            for run, own in zip(self._runs, groups, strict=True)
        ]
        prompt = prompt_of(groups[0][0], rows[0])
        details = {k: v for k, v in details_of(groups[0][0]).items() if k in _OF_A_PROMPT}
        pairs, first = self._pairs(listed, *rows), page_number(asked) * _PAIRS_ON_A_PAGE

        def draw(side: int, row: Row | None) -> Html:
            drawn = row and self._cards[side].row(row, prompt, groups[side][0], rows[side])
            return el("div", el("p.letter", "AB"[side]) if row else None, drawn)

        def head(side: int, level: str) -> Html:
            address = self._link(f"{'ab'[side]}/group", id=groups[side][0][columns.GROUP_ID])
            title = el("a", f"{'AB'[side]}: {name(self._found.titles[side])}", href=address)
            return el("div.tile", el("span", title), el("b", level))

        return self._page(
            "One prompt, side by side"
            if listed.step is None
            else f"Step {listed.step}, side by side",
            el(
                "div.card.asked",
                el("header", el("h3", "Prompt"), raw_switch()),
                transcript(without_template(prompt), prompt[0].text if len(prompt) == 1 else None),
                _facts(details),
            ),
            el("div.pair.heads", map(head, (0, 1), self._found.levels(listed))),
            (
                el("div.pair.changed" if changed else "div.pair", draw(0, a), draw(1, b))
                for a, b, changed in pairs[first : first + _PAIRS_ON_A_PAGE]
            ),
            self._more("prompt", asked, first + _PAIRS_ON_A_PAGE < len(pairs)),
        )

    def fault(self, message: str) -> Html:
        return self._page("This cannot be shown", el("p.warning", message))

    def _pairs(
        self, listed: Listed, a: list[Row], b: list[Row]
    ) -> list[tuple[Row | None, Row | None, bool]]:
        """Returns each rollout beside itself, the changed ones first, or else beside its rank."""
        if not self._found.same_responses:
            return [(ours, theirs, False) for ours, theirs in zip_longest(a, b)]
        ours, theirs = ({row.id: row for row in rows} for rows in (a, b))
        twins = self._changes.twins([listed])
        return [
            (ours.get(twin["rollout_id_a"]), theirs.get(twin["rollout_id_b"]), has_changed(twin))
            for twin in twins
        ]

    def _sides(self) -> Html:
        return _facts(dict(zip("AB", self._found.titles, strict=True)))

    def _choices(self, current: str) -> Html:
        links = (
            el("a.chosen" if kind == current else "a", title, href=self._link("prompts", list=kind))
            for kind, title in self._lists.items()
            if (self._found.counts | self._found.ways).get(kind, True)
        )
        return el("nav.lists", links, aria_label="The prompts behind the answer")

    def _preview(self, kind: str) -> Content:
        listed, total = self._changes.find(kind, _PREVIEWED)
        more = el("a", "Show all", href=self._link("prompts", list=kind))
        content = self._listed(listed), note(more) if total > len(listed) else None
        title = self._lists[kind] if kind != EVERY else "The largest changes"
        return (el("h2", title), content) if self._is_of_media else card(title, content)

    def _metrics(self, heads: list[str], rows: list[tuple[list[Content], str, Metric]]) -> Html:
        def line(labels: list[Content], key: str, metric: Metric) -> list[Content]:
            *figures, said = self._found.cells(key, metric)
            return [*labels, *figures, el("b" if metric.beyond_chance else "small", said)]

        return el("div.metrics", table([*heads, *HEADS], (line(*row) for row in rows)))

    def _listed(self, listed: list[Listed]) -> Content:
        prompts = gists([each.groups[0][0] for each in listed], 160)
        links = [
            el("a", prompt or each.groups[0][0][columns.GROUP_ID], href=self._address(each))
            for each, prompt in zip(listed, prompts, strict=True)
        ]
        if self._is_of_media:
            titles = (
                (link, " ", el("small", self._mark(e)))
                for link, e in zip(links, listed, strict=True)
            )
            return grid(zip(titles, map(self._row_of_cells, listed), strict=True))
        what = "passes" if self._found.has_passes else "reward"
        lines: list[dict[str, Any]] = [
            {
                "Prompt": link,
                "Source": name(each.groups[0][0]["data_source"] or ""),
                "Step#": "" if each.step is None else str(each.step),
                **dict(zip((f"A, {what}#", f"B, {what}#"), self._found.levels(each), strict=True)),
                "": self._mark(each),
            }
            for each, link in zip(listed, links, strict=True)
        ]
        heads = [head for head in next(iter(lines), ()) if any(line[head] for line in lines)]
        return table(heads, ([line[head] for head in heads] for line in lines)) if lines else None

    def _mark(self, listed: Listed) -> str:
        return "beyond chance" * bool(listed.way and not self._found.same_responses)

    def _row_of_cells(self, listed: Listed) -> list[Html]:
        return [
            cells.cell(run.groups.with_ids([own[0][columns.GROUP_ID]])[0], x, self._address(listed))
            for x, run, cells, own in zip("AB", self._runs, self._cells, listed.groups, strict=True)
        ]

    def _address(self, listed: Listed) -> Html:
        return self._link("prompt", key=listed.key, step="" if listed.step is None else listed.step)


def _facts(facts: dict[str, str]) -> Html:
    return el("h4", (el("span.fact", f"{key} ", el("b", value)) for key, value in facts.items()))


def _whole_number(asked: Asked, key: str) -> int | None:
    text = asked.get(key, "")
    check(re.fullmatch("(-?[0-9]{1,20})?", text), f"{key} takes a whole number, not {name(text)!r}")
    return int(text) if text else None
