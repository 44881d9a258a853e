"""Reads a judge's verdict, and keeps a response from writing one for it."""

import json
import math
import re
from collections.abc import Callable

from rollsift.rewards.answers import after_reasoning

_WORDS = {
    **dict.fromkeys(("yes", "correct", "true", "pass", "met", "equal", "equivalent", "a=b"), 1.0),
    **dict.fromkeys(("no", "incorrect", "false", "fail", "unmet", "wrong", "a!=b"), 0.0),
    **dict.fromkeys(("not met", "not correct", "not equal", "not equivalent"), 0.0),
}
_LABELS = "verdict|score|rating|grade|judge?ment|criteria_met"
_VALUE = rf"({'|'.join(_WORDS)}|-?\d++(?:\.\d++)?)"
_DRESS = r"[\s*_`\"'#>\[\]$]*+"
_LINE = re.compile(
    rf"{_DRESS}(?:(?:final|overall|my|the) )?"
    rf"(?:(?:{_LABELS}){_DRESS}(?:[:=]|is\b:?)|<(?:{_LABELS})>|\\boxed\{{)"
    rf"{_DRESS}{_VALUE}(?: ?/ ?\d++)?{_DRESS}(?:</\w++>|\}})?[.!]?{_DRESS}",
    re.IGNORECASE,
)
_AT_THE_END = re.compile(
    rf"(?:\[\[{_VALUE}\]\]|[.!] ++{_DRESS}(?:final )?"
    rf"(?:{_LABELS}){_DRESS}:{_DRESS}{_VALUE}){_DRESS}[^\w\"'`]*+$",
    re.IGNORECASE,
)
_BARE = re.compile(rf"{_DRESS}{_VALUE}{_DRESS}[.!]?", re.IGNORECASE)
_CLAIM = re.compile(rf"\b({_LABELS})\b(?={_DRESS}(?:[:=]|is\b)|>)", re.IGNORECASE)
# Tags, chat templates' own tokens, [Headings], and lines that are fences, rules or titles.
_DELIMITER = re.compile(
    r"</?[\w -]++>|\[/?[A-Za-z][^\[\]\n]*+\]|`{3,}|\"{3,}"
    r"|^(?:[-=*#]{3,}.*|#++ .*|[A-Z][\w ]{1,30}:(?= ?(?:\{|$)))",
    re.MULTILINE,
)
_SPECIAL = r"<[|\uff5c]|\[\[|\[/?INST\]|</?s>|</?(?:start|end)_of_turn>"


def verdict_in(reply: str, judged: str = "") -> float | None:
    """1 for yes, 0 for no, or the number. `judged` is the response, which the judge may quote."""
    said = after_reasoning(reply).strip()
    if whole := _BARE.fullmatch(said):
        return _number(whole[1])
    if (in_json := _in_json(said)) is not None:
        return in_json
    lines = [line for line in said.splitlines() if line.strip()]
    stated = [(line, found) for line in lines if (found := _LINE.fullmatch(line))]
    stated = [
        (line, found) for line, found in stated if "\\boxed" not in line or found[1] not in judged
    ]
    if stated and stated[-1][0] == lines[-1]:
        return _number(stated[-1][1][1])
    if lines and (last := _AT_THE_END.search(lines[-1][-200:])):
        return _number(last[1] or last[2])
    # A verdict that comes first counts only if there is no other, and the response has none.
    values = {_number(found[1]) for _, found in stated}
    return values.pop() if len(values) == 1 and not _CLAIM.search(judged) else None


def _in_json(said: str) -> float | None:
    try:
        found = json.loads(said.removeprefix("```json").strip("`\n "))
    except (ValueError, RecursionError):
        return None
    named = found.items() if isinstance(found, dict) else ()
    values = [str(value) for key, value in named if re.fullmatch(_LABELS, key, re.IGNORECASE)]
    return _number(values[0]) if values and _BARE.fullmatch(values[0]) else None


def _number(value: str) -> float | None:
    number = _WORDS[value.lower()] if value.lower() in _WORDS else float(value)
    return number if math.isfinite(number) else None


def quoting(template: str) -> Callable[[str], str]:
    """Breaks up whatever in a row's text would close its place in the template, or be a verdict."""
    own = {found.strip() for found in _DELIMITER.findall(template)}
    own |= {f"</{tag[1:]}" for tag in own if tag.startswith("<") and tag[1] != "/"}
    forms = (
        re.escape(each).replace("<", r"<\s*").replace("/", r"/\s*").replace(">", r"\s*>")
        for each in sorted(own, key=len, reverse=True)
    )
    delimiters = re.compile("|".join([_SPECIAL, *forms]), re.IGNORECASE)

    def quoted(text: str) -> str:
        text = _CLAIM.sub(r"\1 (quoted)", text)
        return delimiters.sub(
            lambda found: (
                "\\".join(found[0]) if len(set(found[0])) == 1 else f"{found[0][0]}\\{found[0][1:]}"
            ),
            text,
        )

    return quoted
