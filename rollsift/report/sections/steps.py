"""How did training go?"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rollsift.groups.passing import has_pass_rate
from rollsift.report import charts, steps
from rollsift.report.alarms import alarms
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import UNITS
from rollsift.report.markup import Content, Html, card, count, el, group_link, name, note, table
from rollsift.report.near_copies import shares_by_step
from rollsift.report.progress import WAYS, progress
from rollsift.report.section import Section

_NEAR_COPIES = "near_copies"
SHARES = {
    steps.PASS_RATE: "Pass rate",
    steps.UNIFORM: "Uniform groups",
    steps.CUT_OFF: "Cut off",
    steps.REPEATED: "Repeated responses",
    _NEAR_COPIES: "Near-copies",
}
_NOTES = {
    steps.PASS_RATE: "A group that was cut off whole counts as failed here.",
    steps.UNIFORM: "The share of groups whose rewards are all equal, and so teach nothing.",
    steps.CUT_OFF: "The share of responses that met the limit on their length.",
    steps.REPEATED: "The share that are the very same as an earlier one of their group.",
    _NEAR_COPIES: "The share of the compared groups whose responses are nearly the same.",
}


class StepsSection(Section):
    """The rewards, the lengths and the shares of each step, where rollouts have several."""

    question = "How did training go?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        return trends(self.figures(run))

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        if figures := steps.series_of(run.tables):
            figures["means"] |= _near_copies(run, figures["step"])
            figures["warnings"] = [each._asdict() for each in alarms(run) if each.step is not None]
            if has_pass_rate(run.statistics):
                figures["prompts"] = progress(run.tables)
        return figures


def _near_copies(run: FinishedRun, firsts: list[int]) -> dict[str, list[float | None]]:
    sums = np.zeros((len(firsts), 2))
    for step, *counts in zip(*shares_by_step(run), strict=True):
        if step is not None:
            sums[bisect_right(firsts, step) - 1] += counts
    shares = [round(alike / compared, 5) if compared else None for compared, alike in sums.tolist()]
    return {_NEAR_COPIES: shares} if sums.any() else {}


def title_of(series: str) -> str:
    if series in UNITS:
        return f"Length in {series}"
    own = series.removeprefix(steps.REWARD)[1:]
    return SHARES.get(series) or (f"Reward: {name(own)}" if own else "Reward")


def trends(
    figures: Mapping[str, Any],
    link: Callable[[int], str] | None = None,
    zoom: Callable[[int, int], str] | None = None,
) -> Iterator[Html]:
    """Yields the section's cards, from its `figures`.

    `link` and `zoom` are as in `charts.trend`.
    """
    if not figures:
        return
    if (width := figures["steps_in_each"]) > 1:
        yield el("p.note.wide", f"Up to {width:,} steps count as one, which has the first's name.")
    if len(figures["step"]) > charts.MOST_POINTS:
        said = "A point is the mean of several steps. Its bar reaches their lowest and highest."
        yield el("p.note.wide", said)
    marked = [warning["step"] for warning in figures["warnings"]]
    for series, means in figures["means"].items():
        title, unit = title_of(series), "share" if series in SHARES else "number"
        if points := [p for p in zip(figures["step"], means, strict=True) if p[1] is not None]:
            chart = charts.trend(f"{title} against the step", points, unit, marked, link, zoom)
            yield card(title, note(_NOTES[series]) if series in _NOTES else None, chart)
    if (prompts := figures.get("prompts")) and prompts["seen_again"]:
        seen = f"{'a sample of ' * prompts['is_sample']}{count(prompts['seen_again'], 'prompt')}"
        said = f"Of {seen} at more than one step, by each one's first and last."
        if "most_solved" in prompts:  # which 0.2.0 did not test
            said += (
                " A prompt counts only if its pass rate moved by more than chance would move it."
            )
        yield card(
            "Solved and regressed", note(said), (_moved(prompts, way) for way in WAYS), wide=True
        )


def _moved(prompts: Mapping[str, Any], way: str) -> Content:
    title, listed = (
        (f"{way.capitalize()} ", el("b", f"{prompts[way]:,}")),
        prompts.get(f"most_{way}"),
    )
    if not listed:
        return note(title)
    rows = (
        [
            group_link(each["prompt"] or each["group_id"], each["group_id"]),
            *(
                "{passes} of {judged} at step {step}".format_map(each[end])
                for end in ("first", "last")
            ),
        ]
        for each in listed
    )
    rest = note(f"These {len(listed)} moved the most.") if len(listed) < prompts[way] else None
    return el("details", el("summary", title), table(("Prompt", "First#", "Last#"), rows), rest)
