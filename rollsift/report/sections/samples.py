"""What does the data look like?"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.report import quotes, texts
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import (
    Html,
    card,
    el,
    number,
)
from rollsift.report.scored import Scored, lots, smallest
from rollsift.report.section import Section

_FIRST_PROMPTS = Statistic("first prompts that were kept", Earliest)
_MIXED, _UNIFORM = "mixed", "uniform"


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
    for key, among, most in ((_MIXED, low < high, 4), (_UNIFORM, low == high, 2)):
        found = []
        for group in np.flatnonzero(among)[smallest(drawn[among], most)[:most]]:
            start = groups.starts[group]
            rewards = scored.reward[start : start + groups.sizes[group]]
            rows = dict.fromkeys([start + rewards.argmax(), start + rewards.argmin()])
            found.append((int(drawn[group]), quotes.sample(scored, *rows)))
        quotes.keep(statistics, (key,), Earliest(most, sorted(found)))


def _record_prompts(statistics: Statistics, batch: pa.RecordBatch) -> None:
    positions = batch[columns.POSITION].to_numpy()
    rows = smallest(positions, 3)[:3]
    found = [
        (int(positions[r]), texts.excerpt(batch[columns.PROMPT], r, quotes.LONG // 2)) for r in rows
    ]
    statistics.add(_FIRST_PROMPTS, Earliest(3, sorted(found)))


def _prompts(run: FinishedRun) -> Iterator[Html]:
    if first := run.statistics[_FIRST_PROMPTS].items:
        shown = (
            (el("p.where", run.place(run.kind, at)), el("div.text", text)) for at, text in first
        )
        yield card("The first prompts that were kept", shown, wide=True)


def _groups(run: FinishedRun) -> Iterator[Html]:
    if quotes.kept(run, (_MIXED,)) or quotes.kept(run, (_UNIFORM,)):
        yield el(
            "p.note.wide",
            "Groups drawn at random. A long text opens at its end; scroll up for the rest.",
        )
    for key, title, labels in (
        (_MIXED, "Mixed", ["Top", "Bottom"]),
        (_UNIFORM, "Uniform", ["First"]),
    ):
        for sample in quotes.kept(run, (key,)):
            head = f"{title} group of {sample.size:,}, mean reward {number(sample.mean)}"
            yield card(head, quotes.draw(run, sample, labels), wide=True)
