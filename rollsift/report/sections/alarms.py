"""What went wrong?"""

from collections.abc import Iterator, Mapping
from typing import Any

from rollsift.report import quote_cards, quotes
from rollsift.report.alarms import alarms
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, el, group_link, note, viewer_link
from rollsift.report.section import Section

_TITLES = {
    "collapse": "The reward collapses",
    "divergence": "The reward rises while another score falls",
    "growth": "Responses grow and the reward does not",
    "copies": "Responses become copies",
    "dominance": "One reward decides",
}


class AlarmsSection(Section):
    """Each alarm, with the groups that show it and one of them quoted."""

    question = "What went wrong?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        for number, alarm in enumerate(alarms(run)):
            shown = None
            if rollouts := quotes.alarm_groups(run)[number]:
                ends = [rollouts[0], rollouts[-1]][: len(rollouts)]
                labels = (
                    ["Top", "Bottom"] if ends[0].reward > ends[-1].reward else ["First", "Last"]
                )
                shown = (
                    quote_cards.gallery(run, rollouts)
                    if quote_cards.are_media(run, rollouts[0])
                    else quote_cards.sides(run, ends, labels[: len(ends)])
                )
            title, ways = el("h3", _TITLES[alarm.kind]), note(links_of(alarm._asdict()))
            yield el("div.card.wide", title, ways, shown, id=f"alarm-{number + 1}")

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        return {"raised": raised} if (raised := [each._asdict() for each in alarms(run)]) else {}


def links_of(alarm: Mapping[str, Any]) -> Iterator[Content]:
    """Yields the links to an alarm's step and groups, from its `figures`."""
    if (step := alarm["step"]) is not None:
        link = viewer_link(f"Open step {step}", "groups", step_min=step, step_max=step)
        yield el("span.served", link, ". ")
    for number, id in enumerate(alarm.get("groups", ())):
        yield ", " if number else "Groups that show it: ", group_link(el("code", id[:12]), id)
