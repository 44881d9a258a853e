"""How did training go?"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rollsift.groups.passing import has_pass_rate
from rollsift.report import charts, steps
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import UNITS
from rollsift.report.markup import Html, card, count, name, note, table
from rollsift.report.section import Section
from rollsift.report.step_warnings import alarms

SHARES = {
    steps.PASS_RATE: "Pass rate",
    steps.UNIFORM: "Uniform groups",
    steps.CUT_OFF: "Cut off",
    steps.REPEATED: "Repeated responses",
}
_NOTES = {
    steps.UNIFORM: "The share of groups whose rewards are all equal, and so teach nothing.",
    steps.CUT_OFF: "The share of responses that met the limit on their length.",
    steps.REPEATED: "The share that are the very same as an earlier one of their group.",
}


class StepsSection(Section):
    """The rewards, the lengths and the shares of each step, where rollouts have several."""

    question = "How did training go?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        return trends(self.figures(run))

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        if figures := steps.series_of(run.tables):
            figures["warnings"] = [alarm._asdict() for alarm in alarms(run.tables)]
            if has_pass_rate(run.statistics):
                figures["prompts"] = steps.progress(run.tables)
        return figures


def title_of(series: str) -> str:
    if series in UNITS:
        return f"Length in {series}"
    own = series.removeprefix(steps.REWARD)[1:]
    return SHARES.get(series) or (f"Reward: {name(own)}" if own else "Reward")


def trends(figures: Mapping[str, Any], link: Callable[[int], str] | None = None) -> Iterator[Html]:
    """The section's cards, from its `figures`. `link` gives the address of a step."""
    if not figures:
        return
    if (width := figures["steps_in_each"]) > 1:
        yield note(f"Each point is the mean of {width:,} steps, and is named by the first.")
    marked = [warning["step"] for warning in figures["warnings"]]
    for series, means in figures["means"].items():
        title, unit = title_of(series), "share" if series in SHARES else "number"
        points = [pair for pair in zip(figures["step"], means, strict=True) if pair[1] is not None]
        chart = charts.trend(f"{title} against the step", points, unit, marked, link)
        yield card(title, note(_NOTES[series]) if series in _NOTES else None, chart)
    if (prompts := figures.get("prompts")) and prompts["seen_again"]:
        seen = f"{'a sample of ' * prompts['is_sample']}{count(prompts['seen_again'], 'prompt')}"
        rows = (
            ("Became solved", "none passed at first, some at last", f"{prompts['solved']:,}"),
            ("Regressed", "some passed at first, none at last", f"{prompts['regressed']:,}"),
        )
        said = f"Of {seen} at more than one step, by each one's first and last."
        yield card("Solved and regressed", note(said), table(("", "Rollouts", "Prompts#"), rows))
