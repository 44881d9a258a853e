"""Puts the sections together into the page, and into statistics.json."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson

from rollsift.report.alarms import alarms
from rollsift.report.excerpts import shorten
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, el, join, viewer_link
from rollsift.report.section import sections
from rollsift.report.style import STYLE
from rollsift.report.tiles import tiles
from rollsift.storage.manifest_file import FORMAT_VERSION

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
_AS_JSON = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS


def render(run: FinishedRun) -> str:
    """Returns report.html. It never raises: the data is written, and a part that fails says so."""
    body = _draw(run, _body, "The report")
    return f"{_HEAD}<style>{STYLE}</style></head><body>{el('main', body)}</body></html>\n"


def figures_as_json(run: FinishedRun) -> str:
    """Returns statistics.json. It never raises: a section that fails has only its `fault`."""
    saved: dict[str, Any] = {"generator": "rollsift", "format_version": FORMAT_VERSION}
    for label, section in sections().items():
        try:
            with np.errstate(all="ignore"):
                if figures := section.figures(run):
                    saved[label.lower()] = orjson.loads(orjson.dumps(figures, option=_AS_JSON))
        except Exception as error:
            saved[label.lower()] = {"fault": _describe(error)}
    return json.dumps(saved) + "\n"


def _body(run: FinishedRun) -> Iterator[Html]:
    links, drawn = [], []
    for label, section in sections().items():
        if cards := _draw(run, section.draw):
            links.append(el("a", label, href=f"#{label.lower()}"))
            heading = el("h2", section.question)
            drawn.append(el("section", heading, el("div.cards", cards), id=label.lower()))
    yield el(
        "header",
        el("h1", "rollsift ", el("span", "report")),
        el("nav", el("span.served", viewer_link("← Viewer", "")), links),
    )
    yield el("div.tiles", _draw(run, tiles))
    yield _draw(run, _warnings)
    yield from drawn


def _draw(
    run: FinishedRun,
    part: Callable[[FinishedRun], Iterator[Html]],
    what: str = "A part of the report",
) -> Html:
    made: list[Html] = []
    try:
        with np.errstate(all="ignore"):
            made.extend(part(run))
    except Exception as error:
        made.append(_lacking(what, _describe(error)))
    return join(made)


def _lacking(what: str, why: str) -> Html:
    said = f"{what} could not be made ({why}). The data and the manifest are not affected."
    return el("p.warning.fault.wide", said)


def _warnings(run: FinishedRun) -> Iterator[Html]:
    cards = {alarm.text: f"#alarm-{n}" for n, alarm in enumerate(alarms(run), 1)}
    for text in run.manifest["warnings"][:_WARNINGS_SHOWN]:
        link = (" ", el("a", "Its rollouts", href=cards[text])) if text in cards else None
        yield el("p.warning", text, link)


def _describe(error: Exception) -> str:
    return shorten(f"{type(error).__name__}: {error}", 200)
