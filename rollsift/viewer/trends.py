"""The page of a run's figures by step, whole or zoomed in on some steps."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from rollsift.report.charts import MOST_POINTS
from rollsift.report.markup import Content, Html, el, note, number, share, table
from rollsift.report.sections.alarms import links_of
from rollsift.report.sections.steps import SHARES, title_of, trends
from rollsift.settings.flags import check
from rollsift.viewer.layout import Asked, number_in

_AROUND = 40  # steps on either side of what was clicked
Link = Callable[..., Html]  # makes an address of a path and its parameters


def alarm_notes(alarms: Iterable[Mapping[str, Any]]) -> Iterator[Html]:
    return (el("p.warning", f"{alarm['text']} ", links_of(alarm)) for alarm in alarms)


def draw_trends(figures: Mapping[str, Any], asked: Asked, link: Link) -> Iterator[Content]:
    """Yields the charts and the table of the steps that lie between `from` and `to`."""
    firsts, width = figures["step"], figures["steps_in_each"]
    lasts = figures.get("last_step") or [step + width - 1 for step in firsts]
    start = bisect_left(lasts, number_in(asked, "from")) if asked.get("from") else 0
    end = bisect_right(firsts, number_in(asked, "to")) if asked.get("to") else len(firsts)
    check(start < end, f"this run has steps from {firsts[0]} to {lasts[-1]}, and none of these")

    def zoomed(start: int, end: int) -> Html:
        return link("", **{"from": firsts[max(0, start)], "to": lasts[min(end, len(lasts)) - 1]})

    def zoom(first: int, last: int) -> Html:
        return zoomed(bisect_left(firsts, first) - _AROUND, bisect_right(firsts, last) + _AROUND)

    def groups(step: int) -> Html:
        return link("groups", step_min=step, step_max=lasts[bisect_left(firsts, step)])

    part = {key: figures[key][start:end] for key in ("step", "rollouts")}
    part["means"] = {series: means[start:end] for series, means in figures["means"].items()}
    is_dense = end - start > MOST_POINTS
    action = "zooms in on its steps" if is_dense else "opens that step's groups"
    yield note(f"Steps {firsts[start]} to {lasts[end - 1]}. A click on a chart {action}.")
    if len(firsts) > MOST_POINTS or end - start < len(firsts):
        pages = (
            el(
                "a",
                f"{firsts[at]} to {lasts[at : at + MOST_POINTS][-1]}",
                href=zoomed(at, at + MOST_POINTS),
            )
            for at in range(0, len(firsts) * (len(firsts) > MOST_POINTS), MOST_POINTS)
        )
        yield el("nav", el("a", "All steps", href=link("")), pages, aria_label="Zoom")
    yield el("div.cards", trends({**figures, **part}, groups, zoom))
    if not is_dense:
        yield el("div.card.steps", _listed(part, groups))


def _listed(figures: Mapping[str, Any], groups: Callable[[int], Html]) -> Html:
    means = figures["means"]

    def line(at: int, step: int) -> list[Content]:
        values = ((series, each[at]) for series, each in means.items())
        cells = ("" if v is None else share(v) if s in SHARES else number(v) for s, v in values)
        return [el("a", str(step), href=groups(step)), f"{figures['rollouts'][at]:,}", *cells]

    heads = ("Step", "Rollouts#", *(f"{title_of(series)}#" for series in means))
    return table(heads, (line(*each) for each in enumerate(figures["step"])))
