"""Pictures and clips as a grid, with a row for each prompt and a column for each checkpoint."""

from collections.abc import Iterable, Sequence

import numpy as np

from rollsift.data import columns
from rollsift.report.markup import Content, Html, count, el, note, number, void
from rollsift.viewer.group_texts import gists
from rollsift.viewer.groups import Filters, Group
from rollsift.viewer.layout import Asked, Layout, number_in, page_number
from rollsift.viewer.media import needs_player
from rollsift.viewer.query import Query
from rollsift.viewer.rows import Row

ROWS_OF_A_GRID = 10
_IN_A_CELL, _MOST_COLUMNS, _MOST_STEPS = 4, 6, 10_000


class GridPage(Layout):
    """Draws a run's prompts against its steps, or one cell for another page's grid."""

    def grid(self, asked: Asked) -> Html:
        page, groups = page_number(asked), self._run.groups
        latest = groups.find(Filters(query := Query(asked.get("q", ""))), "latest step", 1)[0]
        last = latest[0]["step"] if latest else None
        step = number_in(asked, "step") if asked.get("step") else last or 0
        filters = Filters(query, least={"step": step}, most={"step": step})
        found, total = groups.find(filters, "latest step", ROWS_OF_A_GRID, page * ROWS_OF_A_GRID)
        field = void(
            "input", type="number", name="step", value=asked.get("step", ""), placeholder="last"
        )
        rows = zip(gists(found, 300), map(self._over_the_steps, found), strict=True)
        return self._page(
            "Prompts by step",
            self._form("grid", asked, el("label", "Prompts of step", field)),
            note(
                f"{count(total, 'prompt')} of step {step:.0f}, each at up to {_MOST_COLUMNS} of "
                f"its steps. A cell has its group's first {_IN_A_CELL} rollouts."
            ),
            grid(rows),
            self._more("grid", asked, (page + 1) * ROWS_OF_A_GRID < total),
        )

    def _over_the_steps(self, group: Group) -> list[Html]:
        ids = {g["step"]: g[columns.GROUP_ID] for g in self._run.groups.history(group, _MOST_STEPS)}
        every = list(ids.values()) or [group[columns.GROUP_ID]]
        spread = np.linspace(0, len(every) - 1, min(len(every), _MOST_COLUMNS)).round().astype(int)
        chosen = self._run.groups.with_ids([every[at] for at in spread])
        return [self.cell(each, f"Step {each['step']}") for each in chosen]

    def cell(self, group: Group, title: str, address: Html | None = None) -> Html:
        """Returns a group's first rollouts in the input, so that a seed keeps its place."""
        rows = sorted(self._run.rollouts(group), key=lambda row: list(map(int, row.id.split("-"))))
        address = address or self._link("group", id=group[columns.GROUP_ID])
        return el(
            "div.cell",
            el(
                "p",
                el("a", title, href=address),
                " ",
                el("small", f"mean reward {number(group['reward_mean'])}"),
            ),
            el("div.samples", map(self._sample, rows[:_IN_A_CELL])),
        )

    def _sample(self, row: Row) -> Html:
        media = self._run.media.of(row)
        address = self._link("media", group=row.listed[columns.GROUP_ID], rollout=row.id)
        shown: Content
        if not media or (fault := self._run.media.fault(row, media)):
            shown = el("small", fault if media else row.lacking or "No picture or clip.")
        elif needs_player(media):
            still = Html(f"{address}&amp;still=1")
            shown = el("video", src=address, poster=still, controls="", loop="", preload="none")
        else:
            picture = void("img", src=address, alt=f"Rollout {row.id}", loading="lazy")
            shown = el("a", picture, href=address, title="Full size")
        return el("figure", shown, el("figcaption", row.figures.get(columns.REWARD)))


def grid(rows: Iterable[tuple[Content, Sequence[Html]]]) -> Content:
    """Returns a card for each prompt, with its cells side by side."""
    return [el("div.card", el("h3", prompt), el("div.cells", cells)) for prompt, cells in rows]
