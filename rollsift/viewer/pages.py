"""The viewer's pages. They have links and forms, and no script."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from statistics import fmean

from rollsift.data import columns, ledger
from rollsift.media.files import is_video
from rollsift.media.responses import CLIP, kind_of
from rollsift.report import charts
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
    number,
    share,
    table,
    void,
)
from rollsift.report.sections.steps import SHARES, title_of, trends
from rollsift.settings.flags import check
from rollsift.viewer.group_texts import details_of, gists, prompt_of
from rollsift.viewer.groups import BOUNDED, KEPT, ORDERS, Filters, Group
from rollsift.viewer.layout import Asked, Layout, number_in, page_number
from rollsift.viewer.query import Query
from rollsift.viewer.rows import REASONING, Row, Turn
from rollsift.viewer.run import Run
from rollsift.viewer.ungrouped import Ungrouped

_ON_A_PAGE, _ROLLOUTS_ON_A_PAGE, _MOST_HISTORY = 50, 64, 1000
_BOUND_NAMES = {"step": "Step", "pass": "Pass rate, 0 to 1", "reward": "Mean reward"}


class Pages(Layout):
    """The pages of one run. Each public method draws one, from the parameters in its address."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._sources, self._ungrouped = run.groups.sources(), Ungrouped(run)
        self._outcomes = run.groups.outcomes()

    def home(self, asked: Asked) -> Html:
        if not self._run.trends:
            return self.groups(asked) if self._run.has_groups else self.rows(asked)
        figures = self._run.trends
        warnings = (
            el(
                "p.warning",
                f"{w['text']} ",
                el("a", f"Open step {w['step']}", href=self._step(w["step"])),
            )
            for w in figures["warnings"]
        )
        means = figures["means"]

        def line(at: int, step: int) -> list[Content]:
            values = ((series, each[at]) for series, each in means.items())
            cells = ("" if v is None else share(v) if s in SHARES else number(v) for s, v in values)
            link = el("a", str(step), href=self._step(step))
            return [link, f"{figures['rollouts'][at]:,}", *cells]

        heads = ("Step", "Rollouts#", *(f"{title_of(series)}#" for series in means))
        listed = table(heads, (line(*each) for each in enumerate(figures["step"])))
        return self._page(
            "Trends",
            warnings,
            note("A click on a chart opens that step's groups."),
            el("div.cards", trends(figures, self._step)),
            el("div.card.steps", listed),
        )

    def groups(self, asked: Asked) -> Html:
        query, order = Query(asked.get("q", "")), asked.get("sort") or next(iter(ORDERS))
        check(order in ORDERS, f"sort is one of: {', '.join(ORDERS)}")
        if group := self._run.group_of(query):
            return self.group({"id": group[columns.GROUP_ID]})
        least, most = (
            {key: number_in(asked, f"{key}_{end}") for key in BOUNDED if asked.get(f"{key}_{end}")}
            for end in ("min", "max")
        )
        filters = Filters(query, asked.get("source", ""), asked.get("reason", ""), least, most)
        page = page_number(asked)
        found, total = self._run.groups.find(filters, order, _ON_A_PAGE, page * _ON_A_PAGE)
        nothing = "There are no more" if page else "No group matches"
        elsewhere = el("a", "Search the rows in no group", href=self._link("rows", q=query.text))
        return self._page(
            "Groups",
            self._filters(asked),
            card(
                count(total, "group") if found else nothing,
                self._listed(found) if found else None,
                self._more("groups", asked, (page + 1) * _ON_A_PAGE < total),
                note(elsewhere) if query else None,
            ),
        )

    def group(self, asked: Asked) -> Html:
        found = self._run.groups.with_ids([asked.get("id", "")])
        check(found, "this run has no such group")
        group, page = found[0], page_number(asked)
        rows = self._run.rollouts(group)
        prompt, first = prompt_of(group, rows), page * _ROLLOUTS_ON_A_PAGE
        shown = (self._row(row, prompt, group) for row in rows[first : first + _ROLLOUTS_ON_A_PAGE])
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
            self._history(group),
        )

    def rows(self, asked: Asked) -> Html:
        query = Query(asked.get("q", ""))
        if rollout := self._run.rollout(query):
            rows = [rollout]
        else:
            _, total = self._run.groups.find(Filters(query), "earliest step", 1)
            rows = self._ungrouped.find(query, _ON_A_PAGE, with_counted=not total)
        said = (
            f"The first {_ON_A_PAGE}." if len(rows) == _ON_A_PAGE else f"{count(len(rows), 'row')}."
        )
        return self._page(
            "Rows in no group" if self._run.has_groups else "Prompts",
            self._form("rows", asked),
            note(f"{said} {self._ungrouped.unsearched()}"),
            el("div.rollouts", (self._row(row, []) for row in rows)),
        )

    def fault(self, message: str) -> Html:
        return self._page("This cannot be shown", el("p.warning", message))

    def _step(self, step: int) -> Html:
        last = step + self._run.trends["steps_in_each"] - 1
        return self._link("groups", step_min=step, step_max=last)

    def _filters(self, asked: Asked) -> Html:
        def choice(label: str, key: str, options: list[str]) -> Html:
            marks = ({"selected": ""} if each == asked.get(key) else {} for each in options)
            listed = (
                el("option", name(each) or "any", value=in_full(each), **mark)
                for each, mark in zip(options, marks, strict=True)
            )
            return el("label", label, el("select", listed, name=key))

        def bound(key: str, end: str) -> Html:
            about = {"name": f"{key}_{end}", "aria_label": f"{_BOUND_NAMES[key]}, {end}"}
            value = asked.get(about["name"], "")
            return void("input", type="number", step="any", placeholder=end, value=value, **about)

        return self._form(
            "groups",
            asked,
            choice("Source", "source", ["", *self._sources]) if self._sources else None,
            (
                el("fieldset", el("legend", label), bound(key, "min"), " ", bound(key, "max"))
                for key, label in _BOUND_NAMES.items()
            ),
            choice("Outcome", "reason", ["", *self._outcomes]),
            choice("Sort by", "sort", list(ORDERS)),
        )

    def _listed(self, groups: list[Group]) -> Html:
        def line(group: Group, prompt: str) -> dict[str, Content]:
            facts, address = details_of(group), self._link("group", id=group[columns.GROUP_ID])
            return {
                "Prompt": el("a", prompt or group[columns.GROUP_ID], href=address),
                "Step#": facts.get("step"),
                "Mean reward#": facts.get("mean reward", "stopped early"),
                "Pass rate#": facts.get("pass rate"),
                "Source": name(facts.get("source", "")),
                "Outcome#": group[ledger.REASON] or KEPT,
            }

        lines = list(map(line, groups, gists(groups, 160)))
        heads = [head for head in lines[0] if any(each[head] for each in lines)]
        return table(heads, ([each[head] for head in heads] for each in lines))

    def _history(self, group: Group) -> Content:
        others = self._run.groups.history(group, _MOST_HISTORY)
        by_step = {step: list(same) for step, same in groupby(others, itemgetter("step"))}
        if len(by_step) < 2:
            return None

        def link(step: int) -> Html:
            return self._link("group", id=by_step[step][0][columns.GROUP_ID])

        points = [(step, fmean(g["reward_mean"] for g in same)) for step, same in by_step.items()]
        chart = charts.trend(
            "Its mean reward against the step", points, "number", [group["step"]], link
        )
        steps = el("nav", "Step", (el("a", str(step), href=link(step)) for step in by_step))
        cut = (
            note(f"These are its first {_MOST_HISTORY:,}.")
            if len(others) == _MOST_HISTORY
            else None
        )
        return card("This prompt's mean reward over the steps", chart, steps, cut)

    def _row(self, row: Row, known: list[Turn], group: Group | None = None) -> Html:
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
