"""Are my prompts sound?"""

from collections.abc import Iterator
from typing import Any

from rollsift.readers.shaping import FIELDS_TAKEN
from rollsift.report import charts, suspect_golds
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, note, table
from rollsift.report.repeats import Copies, copies_in, usual_size
from rollsift.report.section import Section
from rollsift.report.surveys import PROMPT_LENGTHS


class PromptsSection(Section):
    """The prompts' lengths, their repeats, and golds that conflict or look wrong."""

    question = "Are my prompts sound?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        yield from _prompt_lengths(run)
        yield from _repeats(run)
        yield from suspect_golds.draw(run)

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        lengths = sorted(run.statistics[PROMPT_LENGTHS].items())
        figures: dict[str, Any] = {"lengths": {unit: values.as_json() for unit, values in lengths}}
        if (found := copies_in(run)).checked:
            keys = ("checked", "is_sample", "repeated", "conflicting_golds")
            figures["repeats"] = {key: getattr(found, key) for key in keys}
        return figures | suspect_golds.figures(run)


def _prompt_lengths(run: FinishedRun) -> Iterator[Html]:
    for unit, values in sorted(run.statistics[PROMPT_LENGTHS].items()):
        if values.total:
            yield card(
                f"Length of the kept prompts, in {unit}",
                note(f"Median {values.quantile(0.5):,.0f}, longest {values.max:,.0f}."),
                charts.histogram(f"Histogram of the prompts' {unit}", values, "prompts"),
            )


def _repeats(run: FinishedRun) -> Iterator[Html]:
    if (found := copies_in(run)).checked:
        yield card("Repeated prompts", _repeated(run, found))
        if any(field == "ground_truth" for _, field, _ in run.statistics[FIELDS_TAKEN]):
            yield card("Conflicting golds", _conflicts(found))


def _repeated(run: FinishedRun, found: Copies) -> Content:
    grouped = bool(run.accounts.group_sizes)
    how = "in more than one group" if grouped else "kept more than once"
    yield note(f"Prompts {how}: ", el("b", f"{found.repeated:,}"), f" of {found.among()}.")
    if rows := [(where, f"{copies:,}") for where, copies in found.commonest]:
        yield table(("The prompt at", "Groups#" if grouped else "Copies#"), rows)
    sizes = run.accounts.group_sizes
    if sizes and not run.manifest["config"].get("generator"):  # which drops the copies
        yield note(
            "Without ids, copies make one large group. "
            f"The commonest size is {usual_size(run.accounts):,}, and the largest {max(sizes):,}."
        )


def _conflicts(found: Copies) -> Content:
    said = el("b", f"{found.conflicting_golds:,}"), f" of {found.among()}."
    yield note("Prompts whose copies have different golds: ", said)
    if found.conflicts:
        yield table(("One gold at", "Another at"), found.conflicts)
