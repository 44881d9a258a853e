"""Where did my rows go?"""

from collections.abc import Iterator

from rollsift.data import reasons
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest
from rollsift.report import charts
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, note, number, share, table
from rollsift.report.section import Section
from rollsift.report.surveys import FIRST_REJECTED, Rejected

_MOST_ROUNDS = 50


class RowsSection(Section):
    """A funnel for each kind of row, with the first rows that each reason took."""

    question = "Where did my rows go?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        return _funnels(run)


def _funnels(run: FinishedRun) -> Iterator[Html]:
    for kind in Kind:
        account = run.manifest[f"{kind}s"]
        if kind in run.accounts.read or account["read"] or kind == run.kind:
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

    generated = run.accounts.inputs and all(file.kind != kind for file in run.accounts.inputs)
    is_sample = bool(run.manifest["config"].get("sample"))
    start = "generated" if generated else "read"
    yield el("div.step", step(el("b", start), read, (read, "soft", f"{read:,} {start}")))
    for text, lost in account["rejected"].items():
        (stage, meaning), left = reasons.describe(text, is_sample), left - lost
        label = el("code", text), " ", el("small", meaning)
        line = step(
            label, -lost, (left, "soft", f"{left:,} left"), (lost, "hard", f"{lost:,} lost")
        )
        examples = [
            el("li", el("span.where", run.place(kind, row.position, row.item)), _said(row))
            for row in run.statistics[FIRST_REJECTED].get((kind, text), Earliest()).items
        ]
        body = el("ul.examples", examples) if examples else note("These were only counted.")
        # What failed needs a look; what a filter took is expected.
        expected = stage in ("filter", "select", "own") or not examples
        opened = {} if expected else {"open": ""}
        yield el("details", el("summary.step", line), body, **opened)
    yield el("div.step", step(el("b", "kept"), left, (left, "main", f"{left:,} kept")))
    if account["rejected"]:
        yield note("Open a reason for its first rows.")


def _said(row: Rejected) -> str:
    known = zip(("reward", "advantage"), row.figures, strict=False)
    return ", ".join(filter(None, [row.detail, *(f"{what} {number(x)}" for what, x in known)]))
