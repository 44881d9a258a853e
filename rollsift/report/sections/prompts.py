"""Are my prompts sound?"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rollsift.data import columns, texts
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistic, Statistics
from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.report import charts, suspect_golds
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, note, table
from rollsift.report.repeats import REPEATS, Repeats, record_repeats, usual_size
from rollsift.report.scored import Scored
from rollsift.report.section import Section

_LENGTHS = Statistic[dict[str, Histogram]]("lengths of the kept prompts, for each unit", dict)
_REPEATS_SHOWN = 5


class PromptsSection(Section):
    """The prompts' lengths, their repeats, and golds that conflict or look wrong."""

    question = "Are my prompts sound?"

    def gather_scored(self, statistics: Statistics, scored: Scored) -> None:
        record_repeats(statistics, scored.batch, Kind.ROLLOUT, scored.groups.starts)
        suspect_golds.record(statistics, scored)

    def gather_prompts(self, statistics: Statistics, batch: pa.RecordBatch) -> None:
        record_repeats(statistics, batch, Kind.PROMPT)
        if columns.is_ours(batch.schema, columns.PROMPT_LENGTH):
            unit, lengths = "tokens", as_floats(batch[columns.PROMPT_LENGTH])
        else:
            prompts = batch[columns.PROMPT]
            unit, lengths = texts.unit_of(prompts.type), texts.lengths(prompts)
        statistics.add(_LENGTHS, {unit: Histogram.of(lengths)})

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        yield from _prompt_lengths(run)
        yield from _repeats(run)
        yield from suspect_golds.draw(run)

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        lengths = sorted(run.statistics[_LENGTHS].items())
        figures: dict[str, Any] = {"lengths": {unit: values.as_json() for unit, values in lengths}}
        if found := run.statistics[REPEATS].get(run.kind):
            figures["repeats"] = {
                "checked": len(found.hashes),
                "is_sample": found.is_sample,
                "repeated": len(found.repeated()),
                "conflicting_golds": len(found.conflicting()),
            }
        return figures | suspect_golds.figures(run)


def _prompt_lengths(run: FinishedRun) -> Iterator[Html]:
    for unit, values in sorted(run.statistics[_LENGTHS].items()):
        if values.total:
            yield card(
                f"Length of the kept prompts, in {unit}",
                note(f"Median {values.quantile(0.5):,.0f}, longest {values.max:,.0f}."),
                charts.histogram(f"Histogram of the prompts' {unit}", values, "prompts"),
            )


def _repeats(run: FinishedRun) -> Iterator[Html]:
    found = run.statistics[REPEATS].get(run.kind)
    if found:
        yield card("Repeated prompts", _repeated(run, found))
        if any(field == "ground_truth" for _, field, _ in run.statistics[FIELDS_TAKEN]):
            yield card("Conflicting golds", _conflicts(run, found))


def _repeated(run: FinishedRun, found: Repeats) -> Content:
    repeated, grouped = found.repeated(), run.kind == Kind.ROLLOUT
    how = "in more than one group" if grouped else "kept more than once"
    yield note(f"Prompts {how}: ", el("b", f"{len(repeated):,}"), f" of {found.describe()}.")
    if len(repeated):
        shown = repeated[:_REPEATS_SHOWN]
        rows = ((run.place(run.kind, found.low_at[n]), f"{found.copies[n]:,}") for n in shown)
        yield table(("The prompt at", "Groups#" if grouped else "Copies#"), rows)
    sizes = run.accounts.group_sizes
    if sizes and not run.manifest["config"].get("generator"):  # which drops the copies
        yield note(
            "Without ids, copies make one large group. "
            f"The commonest size is {usual_size(run.accounts):,}, and the largest {max(sizes):,}."
        )


def _conflicts(run: FinishedRun, found: Repeats) -> Content:
    differ = found.conflicting()
    said = el("b", f"{len(differ):,}"), f" of {found.describe()}."
    yield note("Prompts whose copies have different golds: ", said)
    places = ((found.low_at[n], found.high_at[n]) for n in differ[:_REPEATS_SHOWN])
    if rows := [[run.place(run.kind, position) for position in sorted(pair)] for pair in places]:
        yield table(("One gold at", "Another at"), rows)
