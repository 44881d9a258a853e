"""Is my reward sound?"""

from collections.abc import Iterator

from rollsift.data.histogram import Histogram
from rollsift.data.reasons import Kind
from rollsift.report import charts
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import LENGTHS, Band
from rollsift.report.markup import Content, Html, card, count, el, name, note, number, share, table
from rollsift.report.surveys import ADVANTAGES, MEASURE, REWARDS
from rollsift.rewards.budget import FAILURE

_FAILURES_SHOWN, _REWARDS_SHOWN = 8, 12


def distributions(run: FinishedRun) -> Iterator[Html]:
    figures, manifest = run.tally.figures, run.manifest
    if REWARDS not in figures:
        return

    def spread(title: str, values: Histogram, said: str) -> Html:
        whole = f"from {number(values.min)} to {number(values.max)}"
        chart = charts.histogram(f"Histogram: {title}", values, "rollouts")
        return card(title, note(f"{count(values.total, 'rollout')}, {whole}. {said}"), chart)

    mean, std = (number(manifest["reward"][key]) for key in ("mean", "std"))
    yield spread("Reward", figures[REWARDS], f"Mean {mean}, std {std}.")
    kept = f"Mean {number(round(manifest['advantage']['kept_mean'], 3))} over the kept rows."
    yield spread("Advantage", figures[ADVANTAGES], kept * bool(manifest["rollouts"]["kept"]))
    for key, about in manifest["rewards"].items():
        values = figures.get((MEASURE, key))
        if len(manifest["rewards"]) > 1 and values and values.total:
            said = f"Mean {number(about['mean'])}, weight {about['weight']:g}."
            yield spread(f"Reward {name(key)}", values, said)


def lengths(run: FinishedRun) -> Iterator[Html]:
    for (unit,), figure in run.tally.figures_of(LENGTHS).items():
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


def calls(run: FinishedRun) -> Iterator[Html]:
    rewards = list(run.manifest["rewards"].items())[:_REWARDS_SHOWN]
    timed = [(key, about["seconds"]) for key, about in rewards if about["seconds"]]
    if run.tally.failures:
        yield card("Failures", _failures(run))
    for key, time in timed:
        rows = (
            (
                run.row(Kind.ROLLOUT, *map(int, call["rollout_id"].split("-"))),
                _time(call["seconds"]),
            )
            for call in time["slowest"]
        )
        typical = f"Median {_time(time['median'])}, 99th percentile {_time(time['p99'])}"
        failed = sum(run.manifest["rewards"][key]["failures"].values())
        whole = f"{count(run.tally.calls[key], 'call')}, of which {failed:,} failed"
        yield card(
            f"Slowest calls: {name(key)}",
            note(f"{whole}. {typical}."),
            table(("Rollout", "Time#"), rows),
        )


def _failures(run: FinishedRun) -> Content:
    tally = run.tally
    given = run.manifest["config"].get("on_failure", "reject")
    fate = "Their rollouts were rejected." if given == "reject" else f"Each was scored {given}."
    yield note(f"{count(tally.failures.total(), 'score')} failed. {fate}")
    commonest = sorted(tally.failures.items(), key=lambda item: (-item[1], item[0]))
    for key, failed in commonest[:_FAILURES_SHOWN]:
        reward, reason, _ = key
        position, failure = tally.earliest[FAILURE, key].items[0]
        rate = share(failed, tally.calls[reward])
        yield el("h4", f"{failed:,} ({rate}) ", el("code", reason), f" in {name(reward)}")
        yield el("p.where", f"first at {run.place(Kind.ROLLOUT, position)}")
        yield el("div.text", failure.detail)
    if rest := sum(failed for _, failed in commonest[_FAILURES_SHOWN:]):
        yield note(f"{rest:,} more failed in other ways.")


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
