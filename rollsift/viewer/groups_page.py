"""The list of a run's groups, with its search and its filters."""

from rollsift.data import columns, ledger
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
from rollsift.viewer.group_page import GroupPage
from rollsift.viewer.group_texts import details_of, gists
from rollsift.viewer.groups import BOUNDED, KEPT, ORDERS, Filters, Group
from rollsift.viewer.layout import ON_A_PAGE, Asked, Layout, number_in, page_number
from rollsift.viewer.query import Query
from rollsift.viewer.run import Run

_BOUND_NAMES = {"step": "Step", "pass": "Pass rate, 0 to 1", "reward": "Mean reward"}


class GroupsPage(Layout):
    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._group = GroupPage(run, token, title)
        self._sources, self._outcomes = run.groups.sources(), run.groups.outcomes()

    def groups(self, asked: Asked) -> Html:
        query, order = Query(asked.get("q", "")), asked.get("sort") or next(iter(ORDERS))
        check(order in ORDERS, f"sort is one of: {', '.join(ORDERS)}")
        if group := self._run.group_of(query):
            return self._group.group({"id": group[columns.GROUP_ID]})
        least, most = (
            {key: number_in(asked, f"{key}_{end}") for key in BOUNDED if asked.get(f"{key}_{end}")}
            for end in ("min", "max")
        )
        filters = Filters(query, asked.get("source", ""), asked.get("reason", ""), least, most)
        page = page_number(asked)
        found, total = self._run.groups.find(filters, order, ON_A_PAGE, page * ON_A_PAGE)
        nothing = "There are no more" if page else "No group matches"
        elsewhere = el("a", "Search the rows in no group", href=self._link("rows", q=query.text))
        return self._page(
            "Groups",
            self._filters(asked),
            card(
                count(total, "group") if found else nothing,
                self._listed(found) if found else None,
                self._more("groups", asked, (page + 1) * ON_A_PAGE < total),
                note(elsewhere) if query else None,
            ),
        )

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
