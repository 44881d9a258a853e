"""The list of a run's groups, with its search and its filters."""

from rollsift.data import columns, ledger
from rollsift.report.markup import (
    Content,
    Html,
    card,
    count,
    el,
    name,
    table,
)
from rollsift.settings.flags import check
from rollsift.viewer.group_page import ROLLOUTS_ON_A_PAGE
from rollsift.viewer.group_texts import details_of, gists
from rollsift.viewer.groups import BOUNDED, KEPT, ORDERS, Filters, Group
from rollsift.viewer.layout import (
    ON_A_PAGE,
    Asked,
    Elsewhere,
    Layout,
    bounds_field,
    choice_field,
    number_in,
    page_number,
)
from rollsift.viewer.query import Query
from rollsift.viewer.run import Run

_BOUND_NAMES = {"step": "Step", "pass": "Pass rate, 0 to 1", "reward": "Mean reward"}


class GroupsPage(Layout):
    """Lists the groups that an address asks for."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._sources, self._outcomes = run.groups.sources(), run.groups.outcomes()

    def groups(self, asked: Asked) -> Html:
        query, order = Query(asked.get("q", "")), asked.get("sort") or next(iter(ORDERS))
        check(order in ORDERS, f"sort is one of: {', '.join(ORDERS)}")
        self._open_rollout(query)
        least, most = (
            {key: number_in(asked, f"{key}_{end}") for key in BOUNDED if asked.get(f"{key}_{end}")}
            for end in ("min", "max")
        )
        filters = Filters(query, asked.get("source", ""), asked.get("reason", ""), least, most)
        page = page_number(asked)
        found, total = self._run.groups.find(filters, order, ON_A_PAGE, page * ON_A_PAGE)
        nothing = "There are no more" if page else "No group matches"
        others = (("the responses", "responses"), ("the rows in no group", "rows"))
        elsewhere = (el("a", f"Search {t}", href=self._link(to, q=query.text)) for t, to in others)
        return self._page(
            "Groups",
            self._filters(asked),
            card(
                count(total, "group") if found else nothing,
                self._listed(found) if found else None,
                self._more("groups", asked, (page + 1) * ON_A_PAGE < total),
                el("nav", elsewhere) if query else None,
            ),
        )

    def _filters(self, asked: Asked) -> Html:
        """Returns the form.

        It offers only what some group has, and what the address already asks.
        """
        has, sources = self._run.groups.has, ["", *self._sources]
        bounds = (
            bounds_field(asked, key, label)
            for key, label in _BOUND_NAMES.items()
            if has(BOUNDED[key]) or asked.get(f"{key}_min") or asked.get(f"{key}_max")
        )
        orders = [order for order, by in ORDERS.items() if has(by.split()[0])]
        return self._form(
            "groups",
            asked,
            choice_field(asked, "source", "Source", sources) if self._sources else None,
            bounds,
            choice_field(asked, "reason", "Outcome", ["", *self._outcomes]),
            choice_field(asked, "sort", "Sort by", orders) if orders else None,
        )

    def _open_rollout(self, query: Query) -> None:
        """Sends the browser to the card of the rollout whose id this is, if there is one."""
        if group := self._run.group_of(query):
            ids = (
                [r.id for r in self._run.rollouts(group)]
                if group[ledger.SIZE] > ROLLOUTS_ON_A_PAGE
                else []
            )
            page = ids.index(query.text) // ROLLOUTS_ON_A_PAGE if query.text in ids else 0
            address = self._link("group", id=group[columns.GROUP_ID], page=page + 1 if page else "")
            raise Elsewhere(Html(f"{address}#rollout-{query.text}"))
        if self._run.rollout(query):
            raise Elsewhere(self._link("rows", q=query.text))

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
