"""Finds a response's final answer.

The gold is not consulted for that, so a response cannot gain by naming several candidates.
"""

import re
from typing import NamedTuple

from rollsift.data.final_words import final_words, opened_by, reasoning_end
from rollsift.rewards.answers import MARKER, search_starts
from rollsift.rewards.maths import prose
from rollsift.rewards.maths.words import HEDGE

# Every branch opens with a literal, which lets the engine skip ordinary text quickly.
_MARKER = re.compile(
    r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*+"
    r"|\#\#\#\#++"
    r"|A:(?<![^\n]A:)"
    r"|<answer>"
    rf"|{MARKER}"
    r"|answers?+[* ]*+(?<= )="
    r"|Answers?+[* ]*+(?:(?<= )=|(?=\n)(?:(?<=[*#] Answer)|(?<=Final Answer)|(?<=Answer\*\*)))"
)
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"[^\s$]*+")
_PLACEHOLDER = re.compile(r"(?:\\text)?[\W_]*+(?:(?:your |final ){0,2}answer(?: here)?[\W_]*+)?")
_HEADING = re.compile(r" ++\**+(?:\d\d?[.)][* ]++[A-Z]|Step\b)[^\n]*+(?<![.!?])\n\s*+\S")

_DELIMITER = r"(?:[\s$*`]|\\[()\[\],; ]|\\q?quad|\\text\{|\})"
_NAME = r"(?:[a-zA-Z](?:_\{?\w\}?)? ?=)"
_JOINER = re.compile(rf"(?:{_DELIMITER}|[,;/]|and\b|{_NAME})*+")
_HEDGED_GAP = re.compile(rf"\b{HEDGE}\b", re.IGNORECASE)
_FILLER = rf"(?:{HEDGE}\b|it\b|is\b|could\b|might\b|be\b|[ ,])*+"
_OR_AFTER = re.compile(rf"(?:{_DELIMITER}|[,(])*+{HEDGE}\b{_FILLER}\}}?", re.IGNORECASE)
_OR_BEFORE = re.compile(
    rf"(\$[^$]++\$|\\\((?:(?!\\\)).)++\\\)|(?<![^\s$])[-\\\d][^\s,$]*+)(?:{_DELIMITER}|[,(])*+"
    rf"{HEDGE}\b{_FILLER}(?:the |final |{_NAME}|{_DELIMITER})*+$"
)
_OPENING = re.compile(r"(?:[\s:*$`]|\\[(\[])*+")
_CLOSING = re.compile(r"(?:[\s*$`.\u3002]|\\[)\]]|</answer>|<\|\w++\|>)*+")
_SENTENCE = re.compile(r"[A-Za-z]{2} [A-Za-z]{2}|[\u3400-\u9fff]{3}")
_DENIAL = re.compile(r"[\s*]*+not \$?(\d++)\$?(?:[.,](?!\d)| because\b| since\b)\D*+\Z")
_A_REMARK = re.compile(r"a [a-z]{3,}+ \D*+$")  # "a table gives the same", and no variable
_NEAR = 120


class _Mark(NamedTuple):
    """A marker of an answer, and where it lies in the text."""

    start: int
    end: int
    kind: str
    # A box's content; None when the box is never closed, and for the other markers.
    content: str | None = None


def answer_in(text: str, response: str, question: str | None, marked: bool = False) -> str | None:
    """Returns the answer in `text`, which is the response's final words."""
    answer = marked_answer(text)
    if answer is not None or marked or "boxed" in text:
        return answer
    is_a_copy = question and (said := text.strip()) in question and _SENTENCE.search(said)
    return None if is_a_copy else prose.conclusion(text, reasoning_end(response) > 0)


def restates(text: str, response: str, question: str | None, gold: str) -> bool:
    """Returns whether the final words end with a marker and the gold, just as it is written."""
    longest = len(gold := gold.strip()) + _NEAR // 4
    # A gold may be the question's words, and then they are no mere copy.
    if len(text) < longest and question and gold not in text and not opened_by(question):
        text = whole if len(whole := final_words(response)) < longest else text
    text = text[-len(gold) - 4 * _NEAR :]
    start = text.rfind(gold)
    while start >= 0 and len(text) - start - len(gold) < _NEAR:
        for marker in _MARKER.finditer(text, max(0, start - _NEAR), start):
            is_box = marker[0].startswith("\\")
            between, after = text[marker.end() : start], text[start + len(gold) :]
            if is_box and not (between.startswith("{") and "}" in after):
                continue
            before = text[max(0, marker.start() - _NEAR) : marker.start()]
            is_listed = "box" in before or before.rstrip(" ,;$").endswith("}")
            if (
                _OPENING.fullmatch(between, is_box)
                and _CLOSING.fullmatch(after.replace("}", "", is_box))
                and not (is_listed or _alternative_before(text, marker.start()))
            ):
                return True
        start = text.rfind(gold, 0, start + len(gold) - 1)
    return False


def marked_answer(text: str) -> str | None:
    """Returns the answer at the last marker that gives one."""
    for start in search_starts(text):
        answer, began = _last_answer(text, _marks(text, start))
        # Nothing earlier matters, unless it is listed with this or is a box that is still open.
        if began - start > _NEAR and text.count("}", start) <= text.count("{", start):
            break
    return answer


def _last_answer(text: str, marks: list[_Mark]) -> tuple[str | None, int]:
    """Returns it with its place, which is 0 if an earlier marker would overrule it."""
    answer = fallback = None
    began, end, denied = 0, len(text), set[str]()
    for index in reversed(range(len(marks))):
        mark = marks[index]
        if mark.kind == "box":
            if mark.content is None:
                return None, mark.start
            if not _PLACEHOLDER.fullmatch(mark.content):
                answer, began = _boxed_answer(text, marks[: index + 1])
                break
        elif denial := _DENIAL.match(text, mark.end, end):
            denied.add(denial[1])
        elif not (mark.kind == "#" and _HEADING.match(text, mark.end, end)):
            said, firm = prose.statement(text[mark.end : end], mark.kind)
            if said and firm:
                answer, began = _alternative_before(text, mark.start) + said, mark.start
                break
            fallback = fallback or said
        end = mark.start
    answer = answer or fallback
    if denied and not (answer and answer.isdecimal() and answer not in denied):
        answer = f"not {min(denied)}"
    return answer, began


def _marks(text: str, first: int) -> list[_Mark]:
    marks: list[_Mark] = []
    closing: dict[int, int] | None = None
    for match in _MARKER.finditer(text, first):
        start, end = match.span()
        if marks and start < marks[-1].end:
            continue
        if text[start] != "\\":
            kind = text[start]
            if match[0].lower().startswith("answer"):
                is_final = text[max(start - 6, 0) : start - 1].lower() == "final"
                kind = "label" if is_final or text[end - 1] == ":" else "phrase"
            elif kind not in "#<" and match[0] != "A:":
                kind = "label"
            marks.append(_Mark(start, end, kind))
        elif text.startswith("{", end):
            if closing is None:
                closing = _closing_braces(text, end)
            if end in closing:
                marks.append(_Mark(start, closing[end] + 1, "box", text[end + 1 : closing[end]]))
            else:
                marks.append(_Mark(start, end, "box"))
        elif bare := _UNBRACED.match(text, end):
            marks.append(_Mark(start, bare.end(), "box", bare[0]))
    return marks


def _closing_braces(text: str, start: int) -> dict[int, int]:
    """Pairs all braces in one pass, so that many unclosed boxes cost no more than one."""
    closing, unclosed = {}, []
    for match in _BRACE.finditer(text, start):
        if match[0] == "{":
            unclosed.append(match.start())
        elif match[0] == "}" and unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def _boxed_answer(text: str, marks: list[_Mark]) -> tuple[str, int]:
    """Returns the last box, with the alternatives that are listed with it, and their place."""
    first = last = marks.pop()
    contents = [last.content or ""]
    joiner = " , "
    for mark in reversed(marks):
        if mark.kind != "box":
            continue
        gap = text[mark.end : first.start]
        if not mark.content or len(gap) > _NEAR:
            break
        if _OR_AFTER.match(gap.lstrip(".$)\\")) or (_HEDGED_GAP.search(gap) and "." not in gap):
            joiner = " or "
        elif "\n\n" in gap or not _JOINER.fullmatch(gap):
            break
        contents.append(mark.content)
        first = mark
    answer = _alternative_before(text, first.start) + joiner.join(dict.fromkeys(contents[::-1]))
    if hedge := _OR_AFTER.match(text, last.end):
        other, firm = prose.statement(text[hedge.end() :], "phrase")
        if other and firm and not _A_REMARK.match(other):
            answer += f" or {other}"
    return answer, first.start


def _alternative_before(text: str, start: int) -> str:
    before = text[max(start - _NEAR, 0) : start].rpartition("\n")[2]
    match = _OR_BEFORE.search(before) if " or" in before else None
    return f"{match[1]} or " if match else ""
