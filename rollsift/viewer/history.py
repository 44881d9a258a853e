"""A prompt's mean reward over the steps, under its group."""

from itertools import groupby
from operator import itemgetter
from statistics import fmean

from rollsift.data import columns
from rollsift.report import charts
from rollsift.report.markup import (
    Content,
    Html,
    card,
    el,
    note,
)
from rollsift.viewer.groups import Group
from rollsift.viewer.layout import Layout

_MOST_HISTORY = 1000


class History(Layout):
    """Draws the card of a prompt's history, if it has two steps."""

    def of(self, group: Group) -> Content:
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
