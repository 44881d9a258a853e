"""Puts the parts together into the page."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollsift.data.tally import Tally
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, el, join
from rollsift.report.sections import difficulty, examples, reward, rows
from rollsift.report.sections import run as about
from rollsift.report.style import STYLE
from rollsift.report.surveys import FAULT, describe_fault

Part = Callable[[FinishedRun], Iterator[Html]]

# The policy is a second guard: were any text to become markup, it could run and fetch nothing.
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="generator" content="rollsift">
<meta http-equiv="Content-Security-Policy" \
content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>rollsift report</title>
"""
_WARNINGS_SHOWN = 30


def render(tally: Tally, manifest: dict[str, Any]) -> str:
    """Never raises: the data is written by now, and a part that fails says so in its place."""
    try:
        with np.errstate(all="ignore"):
            body = _body(FinishedRun(tally, manifest))
    except Exception as error:
        body = _lacking("The report", describe_fault(error))
    return f"{_HEAD}<style>{STYLE}</style></head><body>{el('main', body)}</body></html>\n"


def _body(run: FinishedRun) -> Html:
    links, sections = [], []
    for label, question, parts in _SECTIONS:
        if cards := join(_draw(run, part) for part in parts):
            links.append(el("a", label, href=f"#{label.lower()}"))
            sections.append(
                el("section", el("h2", question), el("div.cards", cards), id=label.lower())
            )
    head = el("header", el("h1", "rollsift ", el("span", "report")), el("nav", links))
    return join([head, el("div.tiles", _draw(run, about.tiles)), _draw(run, _warnings), sections])


def _draw(run: FinishedRun, part: Part) -> Html:
    try:
        return join(part(run))
    except Exception as error:
        return _lacking("A part of the report", describe_fault(error))


def _lacking(what: str, why: str) -> Html:
    said = f"{what} could not be made ({why}). The data and the manifest are not affected."
    return el("p.warning.fault.wide", said)


def _warnings(run: FinishedRun) -> Iterator[Html]:
    yield from (el("p.warning", text) for text in run.manifest["warnings"][:_WARNINGS_SHOWN])
    for (what,), first in run.tally.figures_of(FAULT).items():
        yield _lacking(f"Some figures for {what}", first.items[0][0])


_SECTIONS: list[tuple[str, str, list[Part]]] = [
    ("Rows", "Where did my rows go?", [rows.funnels]),
    ("Bounds", "Is my bound right?", [rows.bounds]),
    ("Difficulty", "Is my data too easy or too hard?", [difficulty.difficulty]),
    (
        "Reward",
        "Is my reward sound?",
        [
            reward.distributions,
            reward.lengths,
            reward.calls,
            examples.disagreements,
        ],
    ),
    ("Prompts", "Are my prompts sound?", [rows.prompt_lengths, examples.repeats]),
    ("Samples", "What does the data look like?", [examples.prompts, examples.groups]),
    ("FinishedRun", "What was run?", [about.inputs, about.settings]),
]
