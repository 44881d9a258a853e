"""Draws a prompt or a response: its turns, which can be skimmed, and the text as it was written."""

import re
from itertools import groupby
from operator import attrgetter

from rollsift.data import messages
from rollsift.data.final_words import THOUGHTS
from rollsift.report.markup import Content, Html, count, el, in_full, name
from rollsift.viewer.rendering import page_renderer, plain
from rollsift.viewer.turns import CALL, REASONING, RESULT, UNFINISHED, WORDS, Turn, arguments_of

_MOST_OPEN = 5  # turns. Of more, all but the last are a line each
_GIST, _LONG, _MANY_LINES = 160, 1200, 16
_ROLES = {messages.USER, messages.ASSISTANT, messages.TOOL, *messages.INSTRUCTS}
_TAGS = "|".join(re.escape(tag) for thought in THOUGHTS for tag in thought)
_OUTER_TAGS = re.compile(rf"\A(?:{_TAGS})|(?:{_TAGS})\Z")


def transcript(turns: list[Turn], written: str | None = None) -> Content:
    """Returns the turns rendered, and their raw text, of which `raw_switch` shows one."""
    if not turns:
        return None
    each = [list(pieces) for _, pieces in groupby(turns, attrgetter("number"))]
    if len(each) == 1 and not any(turn.kind == CALL for turn in turns):
        shown: Content = list(map(_piece, turns))
    else:
        is_long = len(each) > _MOST_OPEN
        shown = el("div", (_message(t, not is_long or t is each[-1]) for t in each))
    if written is None:
        written = "\n\n".join(f"[{t.label}]\n{t.text}" if t.label else t.text for t in turns)
    return el("div.rendered", shown), el("div.raw", _window(plain(written)))


def raw_switch() -> Html:
    """Returns the box that shows the raw text of the card that it is in."""
    return el("label.switch", Html('<input type="checkbox">'), "Raw")


def _window(content: Content) -> Html:
    """Returns a box of limited height that opens at its end, at the question or the answer."""
    return el("div.window", el("div", content), tabindex="0")


def _message(pieces: list[Turn], is_open: bool) -> Html:
    role, number = pieces[0].role, pieces[0].number
    said = [piece for piece in pieces if piece.kind != REASONING] or pieces
    head = el("summary", el("i", str(number)), el("b", name(role)), el("span.gist", _gist(said)))
    is_open = is_open and role not in messages.INSTRUCTS
    return el(
        f"details.turn.{role}" if role in _ROLES else "details.turn",
        head,
        map(_piece, pieces),
        **{"open": ""} if is_open else {},
    )


def _gist(pieces: list[Turn]) -> str:
    """Returns a message in a line: its first call and how that ended, or its first words."""
    calls = [piece for piece in pieces if piece.kind == CALL]
    if not calls:
        return _line(pieces[0].text, _GIST)
    tool, given = calls[0].label.removeprefix("calls "), arguments_of(calls[0])[0].text
    results = (piece.text.rstrip().rpartition("\n")[2] for piece in pieces if piece.kind == RESULT)
    ending = _line(next(results, ""), _GIST)
    return f"{name(tool)}: {_line(given, 28)}{f' → {ending}' * bool(ending)}"


def _line(text: str, most: int) -> str:
    return " ".join(text[:most].split()) + "…" * (len(text) > most)


def _piece(turn: Turn) -> Content:
    length = count(len(turn.text), "character")
    if turn.kind in (REASONING, UNFINISHED):
        thought = page_renderer().markdown(_OUTER_TAGS.sub("", turn.text).strip())
        if turn.kind == REASONING:
            return el("details.thought", el("summary", f"Reasoning, {length}"), thought)
        said = f"The reasoning was never closed. It stops after {length}."
        return _window(el("div.thought", thought)), el("p.warning", said)
    if turn.kind == WORDS:
        is_empty = not turn.text.strip()
        return el("em", "empty") if is_empty else _window(page_renderer().markdown(turn.text))
    if turn.kind == CALL:
        body: Content = [
            (
                el("small", in_full(each.name)) if each.name else None,
                page_renderer().code(*each[1:]),
            )
            for each in arguments_of(turn)
        ]
    else:
        body = plain(turn.text)
    is_long = len(turn.text) > _LONG or turn.text.count("\n") > _MANY_LINES
    head = el("summary", el("b", name(turn.label)), f", {length}" if is_long else None)
    return el(f"details.{turn.kind}", head, body, **{} if is_long else {"open": ""})
