"""The list of the rows that are in no group."""

from rollsift.report.markup import (
    Html,
    count,
    el,
    note,
)
from rollsift.viewer.group_page import GroupPage
from rollsift.viewer.groups import Filters
from rollsift.viewer.layout import ON_A_PAGE, Asked, Layout
from rollsift.viewer.query import Query
from rollsift.viewer.run import Run
from rollsift.viewer.ungrouped import Ungrouped


class RowsPage(Layout):
    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._group = GroupPage(run, token, title)
        self._ungrouped = Ungrouped(run)

    def rows(self, asked: Asked) -> Html:
        query = Query(asked.get("q", ""))
        if rollout := self._run.rollout(query):
            rows = [rollout]
        else:
            _, total = self._run.groups.find(Filters(query), "earliest step", 1)
            rows = self._ungrouped.find(query, ON_A_PAGE, with_counted=not total)
        said = (
            f"The first {ON_A_PAGE}." if len(rows) == ON_A_PAGE else f"{count(len(rows), 'row')}."
        )
        return self._page(
            "Rows in no group" if self._run.has_groups else "Prompts",
            self._form("rows", asked),
            note(f"{said} {self._ungrouped.unsearched()}"),
            el("div.rollouts", (self._group.row(row, []) for row in rows)),
        )
