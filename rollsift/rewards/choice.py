"""The `choice` reward, for multiple choice with one right letter or several."""

import re
import reprlib
from collections.abc import Callable, Collection
from string import ascii_uppercase
from typing import Any

from rollsift.data.options import COLUMNS, Options, first_in, index_of_gold, index_of_text
from rollsift.rewards.answers import own_words
from rollsift.rewards.pool.protocol import COLUMN, Needs, Setup
from rollsift.rewards.reward import BuiltIn

OPTIONS = tuple(COLUMN + name for name in COLUMNS)
_MARKER = re.compile(
    r"\\boxed\s*+\{|<answer>|^####|答案\s*+[是为:\uff1a】]|故选|ответ:"
    r"|\b(?:answer|(?:correct|best|right) (?:option|choice|letter|statement))s?+"
    r"(?:[\"'* ]*+[:\n]|(?: to (?:the|this|your) \w++)?[* ]++(?:is|are|(?:would|should|must) be)\b)"
    r"|\bI(?: would| will|'d|'ll)? (?:choose|pick|select|go with)\b",
    re.IGNORECASE | re.MULTILINE,
)
_DRESS = re.compile(
    r"\\(?:text|math)[a-z]*+|\\boxed|\\[()\[\],; ]|</?answer>|<\|\w++\|>|[*_`$\"{}]"
)
_LEAD = re.compile(
    r"(?:[\s:\uff1a]|(?:therefore|thus|clearly|indeed|both|options?|choices?|letters?)\b,?)*+", re.I
)
_LETTER = r"[(\[\uff08]?[A-J][)\]\uff09]?"
_LETTERS = re.compile(
    rf"{_LETTER}(?:(?:[ ,;&、\uff0c和]|and\b)*+{_LETTER}(?![a-z']))*+(?![A-Za-z0-9'])"
)
_SMALL_LETTER = re.compile(r"\(([a-j])\)|([a-j])(?:\)|\.?\s*+$)")
# After a bare letter. Anything else makes it a word or a variable, as in "A cat" or "C + 1".
_AFTER_A_LETTER = re.compile(
    r"\s*+(?:$|[.:,;!(\u3002\uff1a\uff0c<\u2013\u2014]|- [A-Za-z]{2})| *+\n"
    r"| (?:because|since|as|which|is (?:the )?(?:correct|right|best|answer))\b"
)
_ANOTHER = re.compile(
    r"(?<![\w)])\(?([A-J])\)|(?:\b(?:or|maybe|perhaps|possibly|be)|或)[ ,(]*+([A-J])\b(?! [a-z])"
)
_NEXT_OPTION = re.compile(r"\n\s*+(?:- )?\(?([A-J])[.):] ")
_DENIED = re.compile(r"\W*+(?:is|are) (?:not|wrong|incorrect|false)\b")
_IS_RIGHT = re.compile(
    r"\b(?:[Oo]ption |[Cc]hoice )?\(?([A-J])\)? is (?:the )?(?:correct|right|best)\b"
)
_LONGEST = 400


class Choice(BuiltIn):
    """1 if the letters that a response chooses are exactly the gold's."""

    is_quick = True
    needs = Needs(
        ("response", "ground_truth", "question", "gold_forms", *OPTIONS), required=("ground_truth",)
    )

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        def score(row: dict[str, Any]) -> bool:
            options = first_in(map(row.get, OPTIONS))
            gold = gold_letters(row["ground_truth"], options, row["gold_forms"])
            return chosen(own_words(row["response"], row["question"]), options.texts) == gold

        return score


def gold_letters(gold: Any, options: Options, forms: Collection[str] | None) -> frozenset[str]:
    """Returns the letters that a gold means. `forms` are the `options.forms_in` its column."""
    if isinstance(gold, list) and gold:
        return frozenset().union(*(gold_letters(each, options, forms) for each in gold))
    if (index := index_of_gold(gold, options, forms or ())) in range(len(ascii_uppercase)):
        return frozenset(ascii_uppercase[index or 0])
    if isinstance(gold, str) and gold not in options.texts:
        letters = chosen(gold.strip("[]").replace("'", ""), [])
        if letters and letters <= set(ascii_uppercase[: len(options.texts) or None]):
            return letters
    raise ValueError(f"the gold {reprlib.repr(gold)} is no letter, and none of the row's choices")


def chosen(text: str, options: list[str]) -> frozenset[str]:
    """At the last marker that names any, or else at the start. Empty if there are none."""
    for marker in reversed(list(_MARKER.finditer(text))):
        said = text[marker.end() : marker.end() + _LONGEST]
        is_box = marker[0].startswith("\\")
        if (is_box and "}" not in said) or re.match(r"[\s*]*+not\b", said):
            break
        if letters := letters_in(
            said.replace("}", "}\n") if is_box and "\\text" not in said else said
        ) or _by_text(said, options):
            before = _DRESS.sub("", text[max(0, marker.start() - 40) : marker.start()])
            listed = re.search(
                r"\b([A-J])\)?(?:[ ,]|or\b|and\b|the\b)*+$", before.rpartition("\n")[2]
            )
            after = _ANOTHER.search(_DRESS.sub("", said).strip().partition("\n")[0])
            return letters | {"".join(each.groups("")) for each in (listed, after) if each}
    else:
        stated = set(_IS_RIGHT.findall(text.replace("*", "")))
        return letters_in(text[:_LONGEST]) or _by_text(text, options) or frozenset(stated)
    return frozenset()


def letters_in(answer: str) -> frozenset[str]:
    """Those with which an answer opens, and any that it offers beside them."""
    answer = _DRESS.sub("", answer)
    answer = answer[len((_LEAD.match(answer) or [""])[0]) :]
    if small := _SMALL_LETTER.match(answer.partition("\n")[0]):
        answer = f"({''.join(small.groups('')).upper()}){answer[small.end() :]}"
    if not (found := _LETTERS.match(answer)):
        return frozenset()
    rest, letters = answer[found.end() :], re.findall("[A-J]", found[0])
    is_a_word = found[0].isalpha() and letters != sorted(set(letters))
    if (
        is_a_word
        or _DENIED.match(rest)
        or (found[0][-1].isalpha() and not _AFTER_A_LETTER.match(rest))
    ):
        return frozenset()
    line, _, _ = rest.partition("\n")
    letters += map("".join, _ANOTHER.findall(line))
    if listed := _NEXT_OPTION.match(rest, len(line)):  # the options, copied one below the other
        letters.append(listed[1])
    return frozenset(letters)


def _by_text(answer: str, options: list[str]) -> frozenset[str]:
    index = index_of_text(_DRESS.sub("", answer.strip().partition("\n")[0]), options)
    return frozenset(() if index is None else ascii_uppercase[index : index + 1])
