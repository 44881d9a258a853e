"""Is my reward sound?"""

from collections.abc import Iterator
from typing import Any

from rollsift.data import columns
from rollsift.data.histogram import Histogram
from rollsift.data.reasons import Kind
from rollsift.report import charts, quote_cards, quotes
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import Band, bands_by_unit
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
from rollsift.report.section import Section
from rollsift.report.tables import MOST_REWARDS
from rollsift.rewards.budget import CALLS, FAILURES, FIRST_FAILURES

_FAILURES_SHOWN = 8


class RewardSection(Section):
    """Distributions, reward against length, failed and slow calls, and where rewards disagree."""

    question = "Is my reward sound?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        for part in (_distributions, _lengths, _calls, _disagreements):
            yield from part(run)

    def figures(self, run: FinishedRun) -> dict[str, Any]:
        histograms, measures = run.tables.histograms, sorted(run.tables.measures.items())
        return {
            **{key: histograms[key].as_json() for key in (columns.REWARD, columns.ADVANTAGE)},
            "each": {
                key: histograms[column].as_json()
                for key, column in measures
                if histograms[columns.REWARD].total
            },
            "by_length": {
                unit: [band._asdict() for band in bands]
                for unit, bands in bands_by_unit(run.tables).items()
            },
        }


def _distributions(run: FinishedRun) -> Iterator[Html]:
    histograms, manifest = run.tables.histograms, run.manifest
    if not histograms[columns.REWARD].total:
        return

    def spread(title: str, values: Histogram, said: str) -> Html:
        whole = f"from {number(values.min)} to {number(values.max)}"
        chart = charts.histogram(f"Histogram: {title}", values, "rollouts")
        return card(title, note(f"{count(values.total, 'rollout')}, {whole}. {said}"), chart)

    mean, std = (number(manifest["reward"][key]) for key in ("mean", "std"))
    yield spread("Reward", histograms[columns.REWARD], f"Mean {mean}, std {std}.")
    kept = f"Mean {number(round(manifest['advantage']['kept_mean'], 3))} over the kept rows."
    if (advantages := histograms[columns.ADVANTAGE]).total:
        yield spread("Advantage", advantages, kept * bool(manifest["rollouts"]["kept"]))
    for key, about in manifest["rewards"].items():
        values = histograms.get(columns.reward_column(key))
        if len(manifest["rewards"]) > 1 and values and values.total:
            said = f"Mean {number(about['mean'])}, weight {about['weight']:g}."
            yield spread(f"Reward {name(key)}", values, said)


def _lengths(run: FinishedRun) -> Iterator[Html]:
    for unit, bands in bands_by_unit(run.tables).items():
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
    rewards = list(run.manifest["rewards"].items())[:MOST_REWARDS]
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
                run.where(call["rollout_id"]),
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
    for found in quotes.disagreements(run):
        (a, b), both = map(name, found.rewards), count(found.both, "rollout")
        said = (
            f"Both scored {both}. They put {found.alike:,} on the same side of the "
            f"group's mean, and {found.opposed:,} on opposite sides. "
        )
        if found.by_verdicts:
            first, second = found.only_first, found.only_second
            same = share(found.both - first - second, found.both)
            said = f"They give the same verdict on {same} of {both}. "
            if first or second:
                said += f"{first:,} pass only with {a}, and {second:,} only with {b}. "
        if found.worst:
            among = "Of a sample, they" if run.texts.is_sample else "They"
            said += f"{among} disagree most on these; each reward's own advantage is in brackets."
        worst = (quote_cards.sides(run, [rollout], ["Response"]) for rollout in found.worst)
        yield card(f"{a} against {b}", note(said), worst, wide=True)
