"""The viewer's first page: the trends, or else a list. Pages have no script."""

from rollsift.report.markup import (
    Content,
    Html,
    el,
    note,
    number,
    share,
    table,
)
from rollsift.report.sections.steps import SHARES, title_of, trends
from rollsift.viewer.groups_page import GroupsPage
from rollsift.viewer.layout import Asked, Layout
from rollsift.viewer.rows_page import RowsPage
from rollsift.viewer.run import Run


class Pages(Layout):
    """The pages of one run. Each public method draws one, from the parameters in its address."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self.groups = GroupsPage(run, token, title).groups
        self.rows = RowsPage(run, token, title).rows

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

    def fault(self, message: str) -> Html:
        return self._page("This cannot be shown", el("p.warning", message))

    def _step(self, step: int) -> Html:
        last = step + self._run.trends["steps_in_each"] - 1
        return self._link("groups", step_min=step, step_max=last)
