"""Were the right prompts dropped?"""

from collections.abc import Iterator

from rollsift.curation.near_duplicates import REPEATED
from rollsift.curation.pairs import EXAMPLES, Pair
from rollsift.data.reasons import Reason
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, note, table
from rollsift.report.section import Section

_TITLES = {
    Reason.NEAR_DUPLICATE: ("Near-duplicates", "The earlier prompt"),
    Reason.CONTAMINATED: ("Contaminated prompts", "The benchmark's item"),
}


class SimilaritySection(Section):
    """The first near-duplicates and contaminated prompts, each beside its match."""

    question = "Were the right prompts dropped?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        for reason, (title, other) in _TITLES.items():
            if pairs := getattr(run.statistics[EXAMPLES].get(reason), "items", None):
                lost = sum(n for (_, why), n in run.accounts.rejected.items() if why == reason)
                rows = table(("Dropped", other), [_cells(run, pair) for pair in pairs])
                yield card(title, note(f"The first of {lost:,} rows."), rows, wide=True)


def _cells(run: FinishedRun, pair: Pair) -> tuple[Content, Content]:
    other = pair.other
    if isinstance(other, int):
        other = run.statistics[REPEATED][other].items[0]
    where = run.place(pair.kind, pair.position)
    return (note(where), el("p", pair.text)), (note(pair.source), el("p", other))
