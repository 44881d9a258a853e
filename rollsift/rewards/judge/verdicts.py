"""Reads a judge's verdict, and keeps a response from writing one for it."""

import json
import math
import re
from collections.abc import Callable

from rollsift.data.final_words import final_words

_WORDS = {
    **dict.fromkeys(("yes", "correct", "true", "pass", "met", "equal", "equivalent", "a=b"), 1.0),
    **dict.fromkeys(("no", "incorrect", "false", "fail", "unmet", "wrong", "a!=b"), 0.0),
    **dict.fromkeys(("not met", "not correct", "not equal", "not equivalent"), 0.0),
}
_LABELS = "verdict|score|rating|grade|judge?ment|criteria_met"
# These are common in a response's own words and code, so they are not broken up there.
_PLAIN_LABELS = "(?:is_)?(?:correct|match|equivalent)|matches|decision|result"
_VALUE = rf"({'|'.join(_WORDS)}|-?\d++(?:\.\d++)?)"
_DRESS = r"[\s\u200b-\u200d\u2060\ufeff*_`\"'#>\[\]$]*+"
_SCALE = r"(?: ?\((?:\d++ ?(?:[-\u2013]|to) ?\d++|out of \d++|yes/no)\))?"
_IS = rf"{_SCALE}{_DRESS}(?:[:=\uff1a]|is\b:?)"
_START = rf"{_DRESS}(?:- {_DRESS})?(?:(?:final|overall|total|my|the) )?"
_STATED = rf"{_DRESS}{_VALUE}(?:(?: ?/ ?| out of )\d++)?{_DRESS}"
# A reason may follow, but no second value and no condition.
_WHY = rf"(?:[.!,;] |[-\u2013\u2014(])(?! *+(?:{_VALUE}|or|if|but|unless|not)\b).*"
_END = rf"(?:</\w++>)?(?:[.!,]?{_DRESS}|{_WHY})"
_LINE = re.compile(rf"{_START}(?:(?:{_LABELS}){_IS}|<(?:{_LABELS})>){_STATED}{_END}", re.I)
_PLAIN_LINE = re.compile(rf"{_START}(?:{_PLAIN_LABELS}){_DRESS}:{_STATED}{_END}", re.I)
_HEADING = re.compile(rf"{_START}({_LABELS})(?:{_IS}|{_SCALE}){_DRESS}", re.I)
_BOX = re.compile(rf"{_DRESS}\\boxed\{{{_STATED}\}}[.!]?{_DRESS}", re.I)
_AT_THE_END = re.compile(
    rf"(?:\[\[{_VALUE}\]\]|[.!] ++{_START}(?:{_LABELS}){_DRESS}:{_STATED}){_DRESS}[^\w\"'`]*+$",
    re.I,
)
_BARE = re.compile(rf"{_DRESS}{_VALUE}{_DRESS}[.!]?{_DRESS}", re.I)
_CLAIM = re.compile(
    rf"(?<![^\W_])({_LABELS})(?![^\W_])(?={_IS}|>|{_SCALE}[^\w\n]*+\n{_DRESS}{_VALUE}\b)", re.I
)
_PLAIN_CLAIM = re.compile(rf"(?:{_PLAIN_LABELS}){_DRESS}:{_DRESS}(?:{'|'.join(_WORDS)})", re.I)
# Tags, chat templates' own tokens, [Headings], and lines that are fences, rules or titles.
_DELIMITER = re.compile(
    r"</?[\w -]++>|\[/?[A-Za-z][^\[\]\n]*+\]|`{3,}|\"{3,}"
    r"|^(?:[-=*#]{3,}.*|#++ .*|[A-Z][\w ]{1,30}:(?= ?(?:\{|$)))",
    re.MULTILINE,
)
_SPECIAL = r"<[|\uff5c]|\[\[|\[/?INST\]|</?s>|</?(?:start|end)_of_turn>"


def verdict_in(reply: str, judged: str = "", template: str | None = None) -> float | None:
    """Returns 1 for yes, 0 for no, or the number. The judge may quote the `judged` response.

    `template` is the user's. Our own questions, which are "", take no number for a verdict.
    """
    said = final_words(reply).strip()
    value = (_stated(said, judged, "boxed" in (template or "")) or "").lower()
    if not value or value in _WORDS or template == "":
        return _WORDS.get(value)
    return float(value) if math.isfinite(float(value)) else None


def _stated(said: str, judged: str, asks_for_a_box: bool) -> str | None:
    if whole := _BARE.fullmatch(said):
        return whole[1]
    if in_json := _in_json(said, judged):
        return in_json
    if not (lines := _lines(said)):
        return None
    # Unasked, a box that follows other words holds the problem's answer.
    box = _BOX.fullmatch(lines[-1]) if asks_for_a_box or len(lines) == 1 else None
    if last := _LINE.fullmatch(lines[-1]) or (box if box and box[1] not in judged else None):
        return last[1]
    if last := _AT_THE_END.search(lines[-1][-200:]):
        return last[1] or last[2]
    # Elsewhere a verdict counts only if there is no other, and the response has none.
    values = [found[1] for found in map(_LINE.fullmatch, lines) if found]
    if not values and not _PLAIN_CLAIM.search(judged):
        plain = (found[1] for found in map(_PLAIN_LINE.fullmatch, lines) if found)
        values = [value for value in plain if value.lower() in _WORDS]
    meant = {_WORDS.get(value.lower(), value) for value in values}
    return values[0] if len(meant) == 1 and not _CLAIM.search(judged) else None


def _lines(said: str) -> list[str]:
    """Returns the lines that are not blank, with a heading and its value as one."""
    lines: list[str] = []
    for line in filter(str.strip, said.splitlines()):
        if lines and (heading := _HEADING.fullmatch(lines[-1])):
            # Not the "1." of a list.
            joined = f"{heading[1]}: {line}"
            if _LINE.fullmatch(joined) and not re.match(r"\s*\d+\. ", line):
                lines[-1] = joined
                continue
        lines.append(line)
    return lines


def _in_json(said: str, judged: str) -> str | None:
    try:
        found = json.loads(said.removeprefix("```json").strip("`\n "))
    except (ValueError, RecursionError):
        return None
    named = found.items() if isinstance(found, dict) else ()
    values = [str(value) for key, value in named if re.fullmatch(_LABELS, key, re.I)]
    if not _PLAIN_CLAIM.search(judged):
        plain = (str(value) for key, value in named if re.fullmatch(_PLAIN_LABELS, key, re.I))
        values += [value for value in plain if value.lower() in _WORDS]
    return whole[1] if values and (whole := _BARE.fullmatch(values[0])) else None


def quoting(template: str) -> Callable[[str], str]:
    """Returns a function that defuses whatever in a text would end its place, or be a verdict."""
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
