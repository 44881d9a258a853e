"""Is my reward sound?"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from rollsift.data import columns
from rollsift.data.histogram import Histogram
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.groups import pass_scores
from rollsift.report import charts, quotes
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import LENGTHS, Band, record_lengths
from rollsift.report.markup import (
    Content,
    Html,
    card,
    count,
    duration,
    el,
    name,
    note,
    number,
    share,
    table,
)
from rollsift.report.passes import MEASURES, passes_by_measure
from rollsift.report.scored import Scored, lots, smallest
from rollsift.report.section import Section
from rollsift.rewards.budget import CALLS, FAILURES, FIRST_FAILURES

REWARDS, _ADVANTAGES = Statistic("rewards", Histogram), Statistic("advantages", Histogram)
_AGREEMENT = Statistic[dict[tuple[str, str], np.ndarray]]("agreement of two rewards", dict)
_OPPOSED, _SPLIT = "opposed", "split verdicts"
_FAILURES_SHOWN, _REWARDS_SHOWN, _MOST_COMPARED = 8, 12, 4


class RewardSection(Section):
    """Distributions, reward against length, failed and slow calls, and where rewards disagree."""

    question = "Is my reward sound?"

    def gather_scored(self, statistics: Statistics, scored: Scored) -> None:
        statistics.add(REWARDS, scored.histogram).add(_ADVANTAGES, Histogram.of(scored.advantage))
        record_lengths(statistics, scored)
        _record_disagreements(statistics, scored)

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        for part in (_distributions, _lengths, _calls, _disagreements):
            yield from part(run)

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        statistics = run.statistics
        return {
            "reward": statistics[REWARDS].as_json(),
            "advantage": statistics[_ADVANTAGES].as_json(),
            "each": {key: values.as_json() for key, values in sorted(statistics[MEASURES].items())},
            "by_length": {
                unit: [band._asdict() for band in figure.bands()]
                for unit, figure in sorted(statistics[LENGTHS].items())
            },
        }


def _record_disagreements(statistics: Statistics, scored: Scored) -> None:
    for pair in combinations(list(scored.rewards)[:_MOST_COMPARED], 2):
        a, b = (scored.rewards[key] for key in pair)
        both = ~np.isnan(a + b)
        # The product of two advantages orders the rows the same whatever the rewards' scales.
        pull = np.multiply(*(as_floats(scored.batch[columns.advantage_column(n)]) for n in pair))
        first, second = both & pass_scores.passes(a), both & pass_scores.passes(b)
        masks = (both, pull > 0, pull < 0, first & ~second, second & ~first)
        statistics.add(_AGREEMENT, {pair: np.array([np.count_nonzero(mask) for mask in masks])})
        quotes.keep(statistics, (_OPPOSED, *pair), _lowest(scored, pull, pull < 0))
        quotes.keep(statistics, (_SPLIT, *pair), _lowest(scored, -np.abs(a - b), first != second))


def _lowest(scored: Scored, values: np.ndarray, among: np.ndarray) -> Earliest:
    rows = np.flatnonzero(among)
    rows = rows[smallest(values[rows], 3)]
    drawn = lots(*(scored.batch[n].to_numpy()[rows] for n in (columns.POSITION, columns.ITEM)))
    found = [
        (float(values[rows[at]]), int(drawn[at]), quotes.sample(scored, rows[at]))
        for at in np.lexsort((drawn, values[rows]))[:3]
    ]
    return Earliest(3, found)


def _distributions(run: FinishedRun) -> Iterator[Html]:
    figures, manifest = run.statistics, run.manifest
    if REWARDS not in figures:
        return

    def spread(title: str, values: Histogram, said: str) -> Html:
        whole = f"from {number(values.min)} to {number(values.max)}"
        chart = charts.histogram(f"Histogram: {title}", values, "rollouts")
        return card(title, note(f"{count(values.total, 'rollout')}, {whole}. {said}"), chart)

    mean, std = (number(manifest["reward"][key]) for key in ("mean", "std"))
    yield spread("Reward", figures[REWARDS], f"Mean {mean}, std {std}.")
    kept = f"Mean {number(round(manifest['advantage']['kept_mean'], 3))} over the kept rows."
    yield spread("Advantage", figures[_ADVANTAGES], kept * bool(manifest["rollouts"]["kept"]))
    for key, about in manifest["rewards"].items():
        values = figures[MEASURES].get(key)
        if len(manifest["rewards"]) > 1 and values and values.total:
            said = f"Mean {number(about['mean'])}, weight {about['weight']:g}."
            yield spread(f"Reward {name(key)}", values, said)


def _lengths(run: FinishedRun) -> Iterator[Html]:
    for unit, figure in sorted(run.statistics[LENGTHS].items()):
        bands = figure.bands()
        yield card(
            "Reward against length",
            note(f"The mean reward, by the response's length in {unit}."),
            _by_length(bands, "reward", unit),
        )
        yield card(
            "Advantage against length",
            note("The mean advantage. A slope means that training pushes on length."),
            _by_length(bands, "advantage", unit),
        )


def _by_length(bands: list[Band], what: str, unit: str) -> Html:
    bars = []
    for band in bands:
        mean = getattr(band, what)
        span = f"{band.least:,} to {band.beyond - 1:,} {unit}"
        tip = f"{span}: mean {what} {number(mean)} of {count(band.rollouts, 'rollout')}"
        short = f"{band.least}" if band.least < 10_000 else f"{band.least // 1000:,}k"
        bars.append((short, mean, tip))
    return charts.columns(f"Mean {what} against length", bars, "number", name_at=0)


def _calls(run: FinishedRun) -> Iterator[Html]:
    rewards = list(run.manifest["rewards"].items())[:_REWARDS_SHOWN]
    timed = [(key, about["seconds"]) for key, about in rewards if about["seconds"]]
    if run.statistics[FAILURES]:
        yield card("Failures", _failures(run))
    notes = [(key, *each) for key, about in rewards for each in about["notes"].items()]
    if notes:
        said = (note(name(key), f", {count(n, 'rollout')}: {text}.") for key, text, n in notes)
        yield card("Notes on the scores", *said)
    for key, time in timed:
        rows = (
            (
                run.row(Kind.ROLLOUT, *map(int, call["rollout_id"].split("-"))),
                duration(call["seconds"]),
            )
            for call in time["slowest"]
        )
        typical = f"Median {duration(time['median'])}, 99th percentile {duration(time['p99'])}"
        failed = sum(run.manifest["rewards"][key]["failures"].values())
        whole = f"{count(run.statistics[CALLS][key], 'call')}, of which {failed:,} failed"
        yield card(
            f"Slowest calls: {name(key)}",
            note(f"{whole}. {typical}."),
            table(("Rollout", "Time#"), rows),
        )


def _failures(run: FinishedRun) -> Content:
    statistics = run.statistics
    given = run.manifest["config"].get("on_failure", "reject")
    fate = "Their rollouts were rejected." if given == "reject" else f"Each was scored {given}."
    yield note(f"{count(statistics[FAILURES].total(), 'score')} failed. {fate}")
    commonest = sorted(statistics[FAILURES].items(), key=lambda item: (-item[1], item[0]))
    for key, failed in commonest[:_FAILURES_SHOWN]:
        reward, reason, _ = key
        position, failure = statistics[FIRST_FAILURES][key].items[0]
        rate = share(failed, statistics[CALLS][reward])
        yield el("h4", f"{failed:,} ({rate}) ", el("code", reason), f" in {name(reward)}")
        yield el("p.where", f"first at {run.place(Kind.ROLLOUT, position)}")
        yield el("div.text", failure.detail)
    if rest := sum(failed for _, failed in commonest[_FAILURES_SHOWN:]):
        yield note(f"{rest:,} more failed in other ways.")


def _disagreements(run: FinishedRun) -> Iterator[Html]:
    graded = set(passes_by_measure(run))
    for pair, counts in sorted(run.statistics[_AGREEMENT].items()):
        both, alike, opposed, first, second = counts.tolist()
        if not both:
            continue
        a, b = map(name, pair)
        said = (
            f"Both scored {count(both, 'rollout')}. They put {alike:,} on the same side of the "
            f"group's mean, and {opposed:,} on opposite sides. "
        )
        shown = quotes.kept(run, (_OPPOSED, *pair))
        if graded >= set(pair):
            same = share(both - first - second, both)
            said = f"They give the same verdict on {same} of {count(both, 'rollout')}. "
            if first or second:
                said += f"{first:,} pass only with {a}, and {second:,} only with {b}. "
                shown = quotes.kept(run, (_SPLIT, *pair))
        worst = (quotes.draw(run, sample, ["Response"]) for sample in shown)
        if shown:
            said += "They disagree most on these; each reward's own advantage is in brackets."
        yield card(f"{a} against {b}", note(said), worst, wide=True)
