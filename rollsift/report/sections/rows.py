"""Where did my rows go?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns, ledger, reasons
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.report import charts, quotes
from rollsift.report.excerpts import excerpt
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, el, note, number, share, table
from rollsift.report.scored import smallest
from rollsift.report.section import Section

_EXAMPLES = Statistic[dict[tuple[str, str], Earliest]]("first rows of each kind and reason", dict)
_MOST_ROUNDS = 50


class RowsSection(Section):
    """A funnel for each kind of row, with the first rows that each reason took."""

    question = "Where did my rows go?"

    def gather_rejected(self, statistics: Statistics, batch: pa.RecordBatch) -> None:
        _record_examples(statistics, batch)

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        return _funnels(run)


class _Rejected(NamedTuple):
    position: int
    item: int  # -1 if the row was never split into rollouts
    detail: str
    figures: tuple[float, ...]  # the reward and the advantage, as far as they were known


def _record_examples(statistics: Statistics, batch: pa.RecordBatch) -> None:
    positions, items = batch[columns.POSITION].to_numpy(), batch[columns.ITEM]
    rows = smallest(positions, 3)
    places = items.take(rows).fill_null(-1).to_numpy()
    found = []
    for at in np.lexsort((places, positions[rows]))[:3].tolist():
        row = int(rows[at])
        known = (batch[name][row].as_py() for name in (columns.REWARD, columns.ADVANTAGE))
        detail = excerpt(batch[ledger.DETAIL], row, 2 * quotes.SHORT)
        figures = tuple(figure for figure in known if figure is not None)
        found.append(_Rejected(int(positions[row]), int(places[at]), detail, figures))
    kind, reason = (batch[name][0].as_py() for name in (ledger.KIND, ledger.REASON))
    statistics.add(_EXAMPLES, {(kind, reason): Earliest(3, found)})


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
            for row in run.statistics[_EXAMPLES].get((kind, text), Earliest()).items
        ]
        body = el("ul.examples", examples) if examples else note("These were only counted.")
        # What failed needs a look; what a filter took is expected.
        expected = stage in ("filter", "select", "own") or not examples
        opened = {} if expected else {"open": ""}
        yield el("details", el("summary.step", line), body, **opened)
    yield el("div.step", step(el("b", "kept"), left, (left, "main", f"{left:,} kept")))
    if account["rejected"]:
        yield note("Open a reason for its first rows.")


def _said(row: _Rejected) -> str:
    known = zip(("reward", "advantage"), row.figures, strict=False)
    return ", ".join(filter(None, [row.detail, *(f"{what} {number(x)}" for what, x in known)]))
