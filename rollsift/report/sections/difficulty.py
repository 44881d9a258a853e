"""Is my data too easy or too hard?"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rollsift.data import columns
from rollsift.data.histogram import Histogram
from rollsift.groups.pass_scores import FULL_MARKS, MOST_LEVELS
from rollsift.report import charts
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, name, note, number, share, table
from rollsift.report.passes import Passes, Tally, bands_of, pass_at, passes_by_measure
from rollsift.report.repeats import usual_size
from rollsift.report.section import Section
from rollsift.report.tables import Tables, once

_BANDS = (
    ("hard", "none pass"),
    ("soft", "up to half"),
    ("main", "over half"),
    ("easy", "all pass"),
)
_MOST_BARS, _SOURCES_SHOWN, _MEASURES_SHOWN = 32, 25, 3


class DifficultySection(Section):
    """Pass rates and pass@k, or the groups' mean rewards where nothing is a pass."""

    question = "Is my data too easy or too hard?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        return _difficulty(run)

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        def of(sums: Tally) -> dict[str, Any]:
            if run.tables.first_wave:
                return {"pass_at": pass_at(sums)}
            groups = zip((text for _, text in _BANDS), bands_of(sums), strict=True)
            return {"groups": dict(groups), "pass_at": pass_at(sums)}

        passes = {
            key: {
                "full_marks": FULL_MARKS,
                **of(found.whole),
                "by_data_source": {s: of(n) for s, n in sorted(found.by_source.items()) if s},
            }
            for key, found in passes_by_measure(run).items()
        }
        if first_wave := run.tables.first_wave:
            return {"first_wave": first_wave, "passes": passes}
        return {"group_means": _group_means(run.tables).as_json(), "passes": passes}


@once
def _group_means(tables: Tables) -> Histogram:
    return tables.histograms_of("groups", "reward_mean")[0]


def _difficulty(run: FinishedRun) -> Iterator[Html]:
    found = passes_by_measure(run)
    alike: dict[str, list[str]] = {}  # by the first measure that has their figures
    for key, passes in found.items():
        alike.setdefault(next(first for first in found if found[first] == passes), []).append(key)
    if first_wave := run.tables.first_wave:
        yield _stopped(run)
    for keys in list(alike.values())[:_MEASURES_SHOWN]:
        key, passes = ", ".join(map(name, keys)), found[keys[0]]
        if not first_wave:
            yield _pass_rates(key, passes, usual_size(run.accounts))
        yield from _pass_at(key, passes, with_bands=not first_wave)
    rewards = run.tables.histograms[columns.REWARD]
    if rewards.total and not first_wave and not (found and rewards.distinct(MOST_LEVELS)):
        yield card(
            "Mean reward of each group",
            None if found else note("No reward is a pass or a fail, so there is no pass rate."),
            charts.histogram("Histogram of group means", _group_means(run.tables), "groups"),
        )
    for key, about in run.manifest["rewards"].items():
        if key not in found and (sources := about["by_data_source"]):
            largest = sorted(sources.items(), key=lambda item: -item[1]["scored"])[:_SOURCES_SHOWN]
            rows = [(name(s), f"{of['scored']:,}", number(of["mean"])) for s, of in largest]
            if rest := about["scored"] - sum(of["scored"] for _, of in largest):
                rows.append(("all others", f"{rest:,}", ""))
            yield card(
                f"{name(key)} by data source", table(("Data source", "Rollouts#", "Mean#"), rows)
            )


def _stopped(run: FinishedRun) -> Html:
    sizes = sorted(run.accounts.group_sizes.items())
    bars = [(f"{size}", groups, f"{size} rollouts: {groups:,} groups") for size, groups in sizes]
    return card(
        "Rollouts in each group",
        note(
            f"{run.manifest['early_stop']['groups']:,} groups were stopped early, which biases "
            "their pass rates, so those are left out. This page's means, histograms and pass@k are "
            f"of the first {run.tables.first_wave} rollouts, which every group had."
        ),
        charts.columns("Groups by their size", bars, "number"),
    )


def _pass_rates(key: str, passes: Passes, size: int) -> Html:
    none, *mixed, every = bands = bands_of(passes.whole)
    groups = sum(bands)
    return card(
        f"Pass rate of each group: {key}",
        note(
            f"In {share(none, groups)} of the groups no rollout passes, and in "
            f"{share(every, groups)} all do. ",
            el("b", f"{share(sum(mixed), groups)} are mixed."),
            f" A pass is a score of at least {number(FULL_MARKS)}.",
        ),
        charts.pass_rates(passes.whole, min(max(size, 2), _MOST_BARS)),
    )


def _pass_at(key: str, passes: Passes, with_bands: bool) -> Iterator[Html]:
    chances = pass_at(passes.whole)
    ks = [k for k in chances if k & (k - 1) == 0 or k == max(chances) or max(chances) <= 5]
    bars = [(f"{k}", chances[k], f"pass@{k}: {share(chances[k])}") for k in ks]
    yield card(
        f"pass@k: {key}",
        note(
            "The chance that at least one of k rollouts passes: the unbiased estimate, "
            "averaged over the groups that have k or more."
        ),
        charts.columns("pass@k against k", bars, "share"),
    )
    if set(passes.by_source) != {""}:
        shown = sorted({ks[0], ks[len(ks) // 2], ks[-1]})
        yield card(f"By data source: {key}", _by_source(passes, shown, with_bands), wide=True)


def _by_source(passes: Passes, ks: list[int], with_bands: bool) -> Content:
    def row(label: Content, sums: Tally) -> list[Content]:
        bands, chances = bands_of(sums), pass_at(sums)
        parts = ((n, tone, f"{text}: {n:,}") for n, (tone, text) in zip(bands, _BANDS, strict=True))
        figures = (share(chances[k]) if k in chances else "" for k in ks)
        strip = charts.strip(parts, sum(bands)) if with_bands else None
        return [(label, strip), f"{sum(bands):,}", *figures]

    largest = sorted(passes.by_source.items(), key=lambda item: -item[1].total())[:_SOURCES_SHOWN]
    rows = [row(name(source) or el("em", "none"), sums) for source, sums in largest]
    if rest := passes.whole - sum((sums for _, sums in largest), Counter()):
        rows.append(row(el("em", "all others"), rest))
    yield charts.legend(_BANDS) if with_bands else None
    yield table(("Data source", "Groups#", *(f"pass@{k}#" for k in ks)), rows)
