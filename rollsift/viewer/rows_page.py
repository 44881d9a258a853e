"""The list of the rows that are in no group."""

from rollsift.data.reasons import Kind
from rollsift.report.markup import Html, count, el, note
from rollsift.settings.flags import check
from rollsift.viewer.group_page import GroupPage
from rollsift.viewer.groups import Filters
from rollsift.viewer.layout import ON_A_PAGE, Asked, Layout, choice_field, number_in, page_number
from rollsift.viewer.query import Query
from rollsift.viewer.repeats import Repeats
from rollsift.viewer.run import Run
from rollsift.viewer.ungrouped import Ungrouped


class RowsPage(Layout):
    """Lists the rows that reached no group, or shows the prompt at one row of an input file."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._group, self._ungrouped = GroupPage(run, token, title), Ungrouped(run)
        self._repeats = Repeats(run, token, title)

    def rows(self, asked: Asked) -> Html:
        query, reason = Query(asked.get("q", "")), asked.get("reason", "")
        first = page_number(asked) * ON_A_PAGE
        if asked.get("row"):
            file, paths = int(number_in(asked, "file")), self._repeats.paths(Kind.PROMPT)
            check(file in range(len(paths)), "this run has no such file")
            rows = self._ungrouped.prompts_at(paths[file], int(number_in(asked, "row")))
        elif rollout := self._run.rollout(query):
            rows = [rollout]
        else:
            is_unlisted = not (
                reason or self._run.groups.find(Filters(query), "earliest step", 1)[1]
            )
            rows = self._ungrouped.find(query, ON_A_PAGE + 1, is_unlisted, reason, first)
        has_more, rows = len(rows) > ON_A_PAGE, rows[:ON_A_PAGE]
        said = count(len(rows), "row")
        if rows and (first or has_more):
            said = f"Rows {first + 1:,} to {first + len(rows):,}"
        reasons = self._ungrouped.outcomes
        return self._page(
            "Rows in no group" if self._run.has_groups else "Prompts",
            self._form(
                "rows",
                asked,
                choice_field(asked, "reason", "Outcome", ["", *reasons]) if reasons else None,
            ),
            note(f"{said}. {self._ungrouped.unsearched()}"),
            el("div.rollouts", (self._group.row(row, []) for row in rows)),
            self._more("rows", asked, has_more),
        )
