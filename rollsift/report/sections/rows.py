"""Where did my rows go, and is my bound right?"""

from collections.abc import Iterator

from rollsift.curation.bounds import OUTSIDE, QUALITY
from rollsift.data.reasons import Kind, Reason
from rollsift.report import charts, samples
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, count, el, name, note, number, share, table
from rollsift.report.surveys import PROMPT_LENGTHS

_MOST_ROUNDS, _MOST_SCORES = 50, 24
_PERCENTILES = (10, 25, 50, 75, 90)


def funnels(run: FinishedRun) -> Iterator[Html]:
    for kind in Kind:
        account = run.manifest[f"{kind}s"]
        if kind in run.tally.read or account["read"] or kind == run.kind:
            yield card(f"{kind.capitalize()}s", _funnel(run, kind), wide=True)
    if rounds := run.manifest["rounds"]:
        keys = ("number", "prompts", "rollouts", "kept")
        rows = ([f"{done[key]:,}" for key in keys] for done in rounds[:_MOST_ROUNDS])
        more = len(rounds) - _MOST_ROUNDS
        yield card(
            "Rounds of sampling",
            table(("Round", "Prompts#", "Rollouts#", "Groups that passed#"), rows),
            note(f"manifest.json has {more:,} more.") if more > 0 else None,
            wide=True,
        )


def _funnel(run: FinishedRun, kind: Kind) -> Content:
    account = run.manifest[f"{kind}s"]
    read = left = account["read"]
    if not read:
        yield note(f"No {kind} was read.")
        return

    def step(label: Content, amount: int, *parts: tuple[int, str, str]) -> Content:
        figures = (
            el("b.n", f"{amount:,}".replace("-", "\u2212")),
            el("span.n", share(abs(amount), read)),
        )
        return el("span.what", label), charts.strip(parts, read), figures

    generated = run.tally.inputs and all(file.kind != kind for file in run.tally.inputs)
    start = "generated" if generated else "read"
    yield el("div.step", step(el("b", start), read, (read, "soft", f"{read:,} {start}")))
    for text, lost in account["rejected"].items():
        reason, left = Reason(text), left - lost
        label = el("code", text), " ", el("small", reason.meaning)
        line = step(
            label, -lost, (left, "soft", f"{left:,} left"), (lost, "hard", f"{lost:,} lost")
        )
        examples = [
            el("li", el("span.where", run.place(kind, row.position, row.item)), _said(row))
            for row in run.samples((samples.REJECTED, kind, text))
        ]
        body = el("ul.examples", examples) if examples else note("These were only counted.")
        # What failed needs a look; what a filter took is expected.
        expected = reason.stage in ("filter", "select") or not examples
        opened = {} if expected else {"open": ""}
        yield el("details", el("summary.step", line), body, **opened)
    yield el("div.step", step(el("b", "kept"), left, (left, "main", f"{left:,} kept")))
    if account["rejected"]:
        yield note("Open a reason for its first rows.")


def _said(row: samples.Rejected) -> str:
    known = zip(("reward", "advantage"), row.reward, strict=False)
    return ", ".join(filter(None, [row.detail, *(f"{what} {number(x)}" for what, x in known)]))


def bounds(run: FinishedRun) -> Iterator[Html]:
    outside = run.tally.figures_of(OUTSIDE)
    for (score,), values in list(run.tally.figures_of(QUALITY).items())[:_MOST_SCORES]:
        cuts = {key[1:]: lost for key, lost in outside.items() if key[0] == score}
        if not values.total:
            if cuts:
                yield card(name(score), note("No row has a number for this score."))
            continue
        said = [
            f"{lost:,} ({share(lost, values.total)}) {'below' if is_least else 'above'} {limit:g}"
            for (limit, is_least), lost in sorted(cuts.items(), key=lambda cut: not cut[0][1])
        ]
        whole = f"{count(values.total, 'score')}, from {number(values.min)} to {number(values.max)}"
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


def prompt_lengths(run: FinishedRun) -> Iterator[Html]:
    for (unit,), values in run.tally.figures_of(PROMPT_LENGTHS).items():
        if values.total:
            yield card(
                f"Length of the kept prompts, in {unit}",
                note(f"Median {values.quantile(0.5):,.0f}, longest {values.max:,.0f}."),
                charts.histogram(f"Histogram of the prompts' {unit}", values, "prompts"),
            )
