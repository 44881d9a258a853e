"""What does the data look like?"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.media.responses import kinds_marked
from rollsift.report import quotes
from rollsift.report.excerpts import excerpt
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, el, number
from rollsift.report.scored import Scored, lots, smallest
from rollsift.report.section import Section

_FIRST_PROMPTS = Statistic("first prompts that were kept", Earliest)
_MIXED, _UNIFORM = "mixed", "uniform"
_IN_A_ROW = 16  # pictures or clips


class SamplesSection(Section):
    """A few groups, mixed and uniform, or the first prompts."""

    question = "What does the data look like?"

    def gather_scored(self, statistics: Statistics, scored: Scored) -> None:
        _record_groups(statistics, scored)

    def gather_prompts(self, statistics: Statistics, batch: pa.RecordBatch) -> None:
        _record_prompts(statistics, batch)

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        yield from _prompts(run)
        yield from _groups(run)


def _record_groups(statistics: Statistics, scored: Scored) -> None:
    groups, (low, high) = scored.groups, scored.ends
    drawn = lots(*groups.firsts())
    of_media = bool(kinds_marked(scored.batch.schema))
    for key, among, most in (
        (_MIXED, low < high, 6 if of_media else 4),
        (_UNIFORM, low == high, 2),
    ):
        found = []
        for group in np.flatnonzero(among)[smallest(drawn[among], most)[:most]]:
            start = groups.starts[group]
            rewards = scored.reward[start : start + groups.sizes[group]]
            rows = dict.fromkeys([start + rewards.argmax(), start + rewards.argmin()])
            if of_media:
                ranks = np.linspace(0, len(rewards) - 1, _IN_A_ROW).round().astype(int)
                rows = dict.fromkeys(start + np.argsort(-rewards, kind="stable")[ranks])
            found.append((int(drawn[group]), quotes.sample(scored, *rows)))
        quotes.keep(statistics, (key,), Earliest(most, sorted(found)))


def _record_prompts(statistics: Statistics, batch: pa.RecordBatch) -> None:
    positions = batch[columns.POSITION].to_numpy()
    rows = smallest(positions, 3)[:3]
    found = [(int(positions[r]), excerpt(batch[columns.PROMPT], r, quotes.LONG // 2)) for r in rows]
    statistics.add(_FIRST_PROMPTS, Earliest(3, sorted(found)))


def _prompts(run: FinishedRun) -> Iterator[Html]:
    if first := run.statistics[_FIRST_PROMPTS].items:
        shown = (
            (el("p.where", run.place(run.kind, at)), el("div.text", text)) for at, text in first
        )
        yield card("The first prompts that were kept", shown, wide=True)


def _groups(run: FinishedRun) -> Iterator[Html]:
    drawn = quotes.kept(run, (_MIXED,)) + quotes.kept(run, (_UNIFORM,))
    if any(sample.rollouts[0].shown for sample in drawn):
        said = f"from the highest reward to the lowest. Of a larger group, {_IN_A_ROW} are shown."
        yield el("p.note.wide", f"Groups drawn at random, each {said}")
    elif drawn:
        said = "A long text opens at its end; scroll up for the rest."
        yield el("p.note.wide", f"Groups drawn at random. {said}")
    for key, title, labels in (
        (_MIXED, "Mixed", ["Top", "Bottom"]),
        (_UNIFORM, "Uniform", ["First"]),
    ):
        for sample in quotes.kept(run, (key,)):
            head = f"{title} group of {sample.size:,}, mean reward {number(sample.mean)}"
            of_media = sample.rollouts[0].shown
            shown = (
                quotes.draw_gallery(run, sample) if of_media else quotes.draw(run, sample, labels)
            )
            yield card(head, shown, wide=True)
