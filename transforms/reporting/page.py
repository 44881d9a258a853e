"""Puts the parts together into the page."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollsift.transforms.core.tally import Tally
from rollsift.transforms.reporting import (
    part_difficulty,
    part_rewards,
    part_rows,
    part_run,
    part_samples,
)
from rollsift.transforms.reporting.markup import Html, el, join
from rollsift.transforms.reporting.run import Run
from rollsift.transforms.reporting.style import STYLE
from rollsift.transforms.reporting.surveys import FAULT, describe_fault

Part = Callable[[Run], Iterator[Html]]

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
            body = _body(Run(tally, manifest))
    except Exception as error:
        body = _lacking("The report", describe_fault(error))
    return f"{_HEAD}<style>{STYLE}</style></head><body>{el('main', body)}</body></html>\n"


def _body(run: Run) -> Html:
    links, sections = [], []
    for label, question, parts in _SECTIONS:
        if cards := join(_draw(run, part) for part in parts):
            links.append(el("a", label, href=f"#{label.lower()}"))
            sections.append(
                el("section", el("h2", question), el("div.cards", cards), id=label.lower())
            )
    head = el("header", el("h1", "rollsift ", el("span", "report")), el("nav", links))
    return join(
        [head, el("div.tiles", _draw(run, part_run.tiles)), _draw(run, _warnings), sections]
    )


def _draw(run: Run, part: Part) -> Html:
    try:
        return join(part(run))
    except Exception as error:
        return _lacking("A part of the report", describe_fault(error))


def _lacking(what: str, why: str) -> Html:
    said = f"{what} could not be made ({why}). The data and the manifest are not affected."
    return el("p.warning.fault.wide", said)


def _warnings(run: Run) -> Iterator[Html]:
    yield from (el("p.warning", text) for text in run.manifest["warnings"][:_WARNINGS_SHOWN])
    for (what,), first in run.tally.figures_of(FAULT).items():
        yield _lacking(f"Some figures for {what}", first.items[0][0])


_SECTIONS: list[tuple[str, str, list[Part]]] = [
    ("Rows", "Where did my rows go?", [part_rows.funnels]),
    ("Bounds", "Is my bound right?", [part_rows.bounds]),
    ("Difficulty", "Is my data too easy or too hard?", [part_difficulty.difficulty]),
    (
        "Reward",
        "Is my reward sound?",
        [
            part_rewards.distributions,
            part_rewards.lengths,
            part_rewards.calls,
            part_samples.disagreements,
        ],
    ),
    ("Prompts", "Are my prompts sound?", [part_rows.prompt_lengths, part_samples.repeats]),
    ("Samples", "What does the data look like?", [part_samples.prompts, part_samples.groups]),
    ("Run", "What was run?", [part_run.inputs, part_run.settings]),
]
