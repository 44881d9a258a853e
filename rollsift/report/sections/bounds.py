"""Is my bound right?"""

from collections.abc import Iterator
from typing import Any

from rollsift.curation.bounds import OUTSIDE, QUALITY
from rollsift.report import charts
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, name, note, number, share, table
from rollsift.report.section import Section

_PERCENTILES = (10, 25, 50, 75, 90)


class BoundsSection(Section):
    """A histogram of each quality score, which the readers gather as they apply the bounds."""

    question = "Is my bound right?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        outside = dict(sorted(run.statistics[OUTSIDE].items()))
        for score, values in sorted(run.statistics[QUALITY].items()):
            cuts = {key[1:]: lost for key, lost in outside.items() if key[0] == score}
            if not values.total:
                if cuts:
                    yield card(name(score), note("No row has a number for this score."))
                continue
            said = [
                f"{n:,} ({share(n, values.total)}) {'below' if is_least else 'above'} {limit:g}"
                for (limit, is_least), n in sorted(cuts.items(), key=lambda cut: not cut[0][1])
            ]
            whole = (
                f"{count(values.total, 'score')}, from {number(values.min)} to {number(values.max)}"
            )
            percentiles = [number(values.quantile(p / 100)) for p in _PERCENTILES]
            yield card(
                name(score),
                note(f"{whole}."),
                note(el("b", f"Cut: {' and '.join(said)}.") if said else "No bound."),
                charts.histogram(f"Histogram of {name(score)}", values, "rows", list(cuts)),
                table(
                    ("To keep", *(f"{100 - p}%#" for p in _PERCENTILES)),
                    [("set min near", *percentiles)],
                ),
            )

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        return {
            score: values.as_json() for score, values in sorted(run.statistics[QUALITY].items())
        }
