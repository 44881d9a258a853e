"""What does the data look like?"""

from collections.abc import Iterator

from rollsift.report import quote_cards, quotes
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, el, group_link, number
from rollsift.report.section import Section
from rollsift.report.surveys import FIRST_PROMPTS

_MIXED_TEXTS = 4  # groups; more are shown of pictures


class SamplesSection(Section):
    """A few groups, mixed and uniform, or the first prompts."""

    question = "What does the data look like?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        yield from _prompts(run)
        yield from _groups(run)


def _prompts(run: FinishedRun) -> Iterator[Html]:
    if first := run.statistics[FIRST_PROMPTS].items:
        shown = (
            (el("p.where", run.place(run.kind, at)), el("div.text", text)) for at, text in first
        )
        yield card("The first prompts that were kept", shown, wide=True)


def _groups(run: FinishedRun) -> Iterator[Html]:
    if not (groups := quotes.sample_groups(run)):
        return
    if of_media := quote_cards.are_media(run, groups[0].rollouts[0]):
        said = f"Of a larger group, {quotes.IN_A_ROW} are shown."
        said = f"Groups drawn at random, each from the highest reward to the lowest. {said}"
    else:
        said = "Groups drawn at random. A long text opens at its end; scroll up for the rest."
        groups = [group for n, group in enumerate(groups) if n < _MIXED_TEXTS or not group.is_mixed]
    yield el("p.note.wide", said)
    for is_mixed, size, mean, rollouts in groups:
        if of_media:
            shown = quote_cards.gallery(run, rollouts)
        elif is_mixed:
            bottom = min(rollouts, key=lambda rollout: rollout.reward)
            shown = quote_cards.sides(run, [rollouts[0], bottom], ["Top", "Bottom"])
        else:
            shown = quote_cards.sides(run, rollouts[:1], ["First"])
        said = "stopped early" if mean is None else f"mean reward {number(mean)}"
        head = f"{'Mixed' if is_mixed else 'Uniform'} group of {size:,}, {said}"
        yield card(group_link(head, rollouts[0].group_id), shown, wide=True)
