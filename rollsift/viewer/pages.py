"""The viewer's first page: the trends, or else a list. Pages have no script."""

from rollsift.report.markup import Html, el, join, with_addresses
from rollsift.settings.flags import check
from rollsift.viewer.groups_page import GroupsPage
from rollsift.viewer.layout import Asked, Layout
from rollsift.viewer.rows_page import RowsPage
from rollsift.viewer.run import Run
from rollsift.viewer.trends import alarm_notes, draw_trends


class Pages(Layout):
    """The pages of one run. Each public method draws one, from the parameters in its address."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self.groups = GroupsPage(run, token, title).groups
        self.rows = RowsPage(run, token, title).rows

    def home(self, asked: Asked) -> Html:
        run = self._run
        if not (run.trends or run.alarms):
            return self.groups(asked) if run.has_groups else self.rows(asked)
        drawn = join(
            [
                alarm_notes(run.alarms),
                draw_trends(run.trends, asked, self._link) if run.trends else None,
            ]
        )
        return self._page("Trends" if run.trends else "Alarms", with_addresses(drawn, self._link))

    def report(self, asked: Asked) -> Html:
        check(name := self._run.manifest.get("report"), "this run has no report")
        return with_addresses((self._run.folder / str(name)).read().decode(), self._link)

    def fault(self, message: str) -> Html:
        return self._page("This cannot be shown", el("p.warning", message))
