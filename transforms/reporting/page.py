"""Renders the page."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollsift.transforms.core.reasons import Kind
from rollsift.transforms.core.redaction import SECRET_NAME
from rollsift.transforms.core.tally import Tally
from rollsift.transforms.reporting import part_difficulty, part_rewards, part_rows, part_samples
from rollsift.transforms.reporting.markup import (
    Html,
    card,
    count,
    el,
    join,
    name,
    note,
    number,
    share,
    table,
)
from rollsift.transforms.reporting.passes import pass_at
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
_FILES_SHOWN, _WARNINGS_SHOWN = 12, 30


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
    return join([head, el("div.tiles", _draw(run, _tiles)), _draw(run, _warnings), sections])


def _draw(run: Run, part: Part) -> Html:
    try:
        return join(part(run))
    except Exception as error:
        return _lacking("A part of the report", describe_fault(error))


def _lacking(what: str, why: str) -> Html:
    said = f"{what} could not be made ({why}). The data and the manifest are not affected."
    return el("p.warning.fault.wide", said)


def _tiles(run: Run) -> Iterator[Html]:
    def tile(label: str, value: str, below: str) -> Html:
        return el("div.tile", el("span", label), el("b", value), el("small", below))

    def kept(label: str, part: int, whole: int) -> Html:
        return tile(f"{label} kept", f"{part:,}", f"{share(part, whole)} of {whole:,}")

    manifest = run.manifest
    for kind in Kind:
        account = manifest[f"{kind}s"]
        if account["read"] or kind == run.kind:
            yield kept(f"{kind.capitalize()}s", account["kept"], account["read"])
    if run.kind == Kind.PROMPT:
        lost = manifest["prompts"]["rejected"]
        most = f"most as {max(lost, key=lost.get)}" if lost else "none"
        yield tile("Rejected", f"{sum(lost.values()):,}", most)
        size = sum(file["bytes"] for file in manifest["inputs"])
        yield tile("Files", f"{len(manifest['inputs']):,}", _size(size))
    if manifest["groups"]["total"]:
        yield kept("Groups", manifest["groups"]["kept"], manifest["groups"]["total"])
    if any(about["scored"] for about in manifest["rewards"].values()):
        reward = manifest["reward"]
        yield tile("Mean reward", number(reward["mean"]), f"std {number(reward['std'])}")
    for key, passes in list(part_difficulty.verdicts(run).items())[:1]:
        chances = pass_at(passes.whole)
        most = f"pass@{max(chances)} {share(chances[max(chances)])}, " * (len(chances) > 1)
        yield tile("pass@1", share(chances[1]), f"{most}by {name(key)}")


def _size(size: int) -> str:
    scale = min(4, (len(str(size)) - 1) // 3)
    return f"{size / 1000**scale:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[scale]}"


def _warnings(run: Run) -> Iterator[Html]:
    yield from (el("p.warning", text) for text in run.manifest["warnings"][:_WARNINGS_SHOWN])
    for (what,), first in run.tally.figures_of(FAULT).items():
        yield _lacking(f"Some figures for {what}", first.items[0][0])


def _the_run(run: Run) -> Iterator[Html]:
    manifest = run.manifest
    files = [(f["path"], f"{f['kind']}s", _size(f["bytes"])) for f in manifest["inputs"]]
    taken = [
        (f"{kind}: {field}", " or ".join(map(name, names[:_FILES_SHOWN])))
        for kind, found in manifest["fields"].items()
        for field, names in found.items()
    ]
    more = len(files) - _FILES_SHOWN
    if files:
        yield card(
            "Inputs",
            table(
                ("File", "Holds", "Size#"),
                ((f[0], el("span.n", f[1]), f[2]) for f in files[:_FILES_SHOWN]),
            ),
            note(f"manifest.json lists {count(more, 'more file')}.") if more > 0 else None,
            table(("Field", "Column"), taken) if taken else None,
        )
    flags = [
        (el("code", f"--{flag}"), _setting(flag, value))
        for flag, value in manifest["config"].items()
        if value is not None and value is not False and value not in ("", [], (), {})
    ]
    if flags:
        listed = el(
            "details", el("summary", "Flags, with defaults"), table(("Flag", "Value"), flags)
        )
        rewards = [
            (name(key), of["spec"], f"{of['weight']:g}") for key, of in manifest["rewards"].items()
        ]
        yield card(
            "Settings", table(("Reward", "Spec", "Weight#"), rewards) if rewards else None, listed
        )


def _setting(flag: str, value: Any) -> str:
    # A page is passed round more freely than a manifest, and a reward's arguments may be anything.
    if flag == "reward_kwargs" or (SECRET_NAME.search(flag) and isinstance(value, str)):
        return "***"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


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
    ("Run", "What was run?", [_the_run]),
]
