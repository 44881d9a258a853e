"""The `choice` reward, for multiple choice with one right letter or several."""

import re
import reprlib
from collections.abc import Callable, Collection, Iterator
from string import ascii_uppercase
from typing import Any

from rollsift.data.final_words import final_words
from rollsift.data.options import COLUMNS, Options, first_in, index_of_gold, index_of_text
from rollsift.rewards.answers import MARKER, graded, search_starts
from rollsift.rewards.hedges import has_alternatives
from rollsift.rewards.reward import COLUMN, BuiltIn, Needs, Setup

OPTIONS = tuple(COLUMN + name for name in COLUMNS)
_IS = (
    r"(?:[\"'* ]*+[:\n]|(?: to (?:the|this|your) \w++)?[* ]++(?:is|are|(?:would|should|must) be)\b)"
)
_KIND = " (?:option|choice|letter|statement)"
_NAMES = ("answer", f"correct{_KIND}", f"best{_KIND}", f"right{_KIND}")
# Every branch opens with a literal, which lets the engine skip ordinary text quickly.
_MARKER = re.compile(
    rf"{MARKER}|\\boxed\s*+\{{|<(?i:answer)>|\#(?<![^\n]\#)\#\#\#|"
    + "".join(rf"{c}(?<!\w.)(?i:{n[1:]}s?+{_IS})|" for n in _NAMES for c in (n[0], n[0].upper()))
    + r"I(?<!\wI)(?i:(?: would| will|'d|'ll)? (?:choose|pick|select|go with)\b)"
)
_DRESS = re.compile(
    r"\\(?:text|math)[a-z]*+|\\boxed|\\[()\[\],; ]|</?answer>|<\|\w++\|>|[*_`$\"{}]"
)
_LEAD = re.compile(
    r"(?:[\s:\uff1a]|(?:therefore|thus|clearly|indeed|both|(?:most )?(?:likely|probably)|definitely"
    r"|options?|choices?|letters?)\b,?)*+",
    re.I,
)
_LETTER = r"[(\[\uff08]?[A-J][)\]\uff09]?"
_LETTERS = re.compile(
    rf"{_LETTER}(?:(?:[ ,;&、\uff0c和]|and\b)*+{_LETTER}(?![a-z']))*+"
    r"(?:(?<=[)\]\uff09])|(?![A-Za-z0-9']))"
)
_SMALL_LETTER = re.compile(r"\(([a-j])\)|([a-j])(?:\)|\.?\s*+$)")
# After a bare letter. Anything else makes it a word or a variable, as in "A cat" or "C + 1".
_AFTER_A_LETTER = re.compile(
    r"\s*+(?:$|[.:,;!(\u3002\uff1a\uff0c<\u2013\u2014]|- [A-Za-z]{2}|です|입니다|है)"
    r"| *+\n"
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
# The letters A to D, as Arabic, Bengali and Japanese write them.
_SCRIPTS = dict(zip("أبجدঅবডঢ\uff21\uff22\uff23\uff24", "ABCD" * 3, strict=True))
_IN_A_SCRIPT = re.compile(rf"^(\(?)([{''.join(_SCRIPTS)}])(?=[.)]| *+(?:\n|$))")
_DENIAL = re.compile(
    r"[\s*]*+not\b(?:[\s*]*+(?:option )?((?:\(?(?![AI] (?!n?or|since|because)[a-z])[A-J]\b\)?"
    r"(?:[ ,]|n?or\b)*+)++))?"
)
_NAMED = re.compile(r"\b(?![AI] [a-z])[A-J]\b")
_CLOSING = re.compile(r"(^|\bis:? |: )(?:[Oo]ption )?(\(?)([A-J])(?:\)|[.:]|$)\s*+(.*)")
_UNSURE = re.compile(
    r"\b(?:or|not|no|maybe|perhaps|wrong|incorrect|out|if|eliminate\w*)\b|n't|\?", re.I
)
_UNENDED = re.compile(r"^.{,4}$|(?:\bor|\band|,)$")
_LONGEST = 400


class Choice(BuiltIn):
    """Scores 1 if the letters that a response chooses are exactly the gold's."""

    is_quick = True
    needs = Needs(
        ("response", "ground_truth", "question", "gold_forms", *OPTIONS), required=("ground_truth",)
    )

    def grader(self, setup: Setup) -> Callable[[dict[str, Any]], Any]:
        def score(row: dict[str, Any]) -> dict[str, Any]:
            options = first_in(map(row.get, OPTIONS))
            gold = gold_letters(row["ground_truth"], options, row["gold_forms"])
            words = final_words(row["response"], row["question"])
            letters = chosen(words, options.texts)
            return graded(
                letters == gold and not has_alternatives(words), ", ".join(sorted(letters))
            )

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
    """Returns the letters at the last marker that names any, or else at the start or the end."""
    denied, offered = set[str](), set[str]()
    for marker in _markers_from_the_end(text):
        said = text[marker.end() : marker.end() + _LONGEST]
        is_box = marker[0].startswith("\\")
        denial = _DENIAL.match(said)
        if (is_box and "}" not in said) or (denial and not denial[1]):
            return frozenset()
        if denial:  # which leaves an earlier answer standing, unless it names that or another
            denied.update(re.findall("[A-J]", denial[1]))
            offered.update(_NAMED.findall(said, denial.end()))
            continue
        own = said.replace("}", "}\n") if is_box and "\\text" not in said else said
        if letters := _letters_or_text(own, options) or _by_text(said, options):
            before = _DRESS.sub("", text[max(0, marker.start() - 40) : marker.start()])
            listed = re.search(
                r"\b([A-J])\)?(?:[ ,]|or\b|and\b|the\b)*+$", before.rpartition("\n")[2]
            )
            after = _ANOTHER.search(_DRESS.sub("", said).strip().partition("\n")[0])
            letters |= {"".join(each.groups("")) for each in (listed, after) if each}
            break
    else:
        letters = (
            _letters_or_text(text[:_LONGEST], options)
            or _by_text(text, options)
            or frozenset(_IS_RIGHT.findall(text.replace("*", "")))
            or _closing_letter(text, options)
        )
    return frozenset() if letters & denied or offered - letters - denied else letters


def _markers_from_the_end(text: str) -> Iterator[re.Match[str]]:
    seen = len(text)
    for start in search_starts(text):
        found = [marker for marker in _MARKER.finditer(text, start) if marker.start() < seen]
        yield from reversed(found)
        seen = start


def _closing_letter(text: str, options: list[str]) -> frozenset[str]:
    """Returns the one option on which a text ends, unless that ends a list or is in doubt."""
    lines = [line.strip() for line in _DRESS.sub("", text[-2 * _LONGEST :]).split("\n")]
    *earlier, last = ["", *filter(None, lines)]
    if not (found := _CLOSING.search(last)):
        return frozenset()
    verb, bracket, letter, rest = found.groups()
    before = (earlier[-1] if earlier and not verb else last[: found.start()]).rpartition(". ")[2]
    is_led = bool(verb) or before.endswith(":")
    if is_led and (_UNSURE.search(before) or _NAMED.search(before)):
        return frozenset()
    if rest and options:
        is_one = _by_text(rest, options) == {letter}
    else:  # "The vitamin is C" names no option
        is_one = not (_UNSURE.search(rest) or _NAMED.search(rest) or (verb and not rest + bracket))
    is_listed = any(map(letters_in, earlier)) if rest else bool(_UNENDED.search(before))
    return frozenset(letter if is_one and (is_led or not is_listed) else ())


def letters_in(answer: str) -> frozenset[str]:
    """Returns the letters with which an answer opens, and any that it offers beside them."""
    answer = _DRESS.sub("", answer)
    answer = answer[len((_LEAD.match(answer) or [""])[0]) :]
    answer = _IN_A_SCRIPT.sub(lambda found: found[1] + _SCRIPTS[found[2]], answer)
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


def _letters_or_text(answer: str, options: list[str]) -> frozenset[str]:
    """Returns its letters, unless they only open an option's text, as in "E. coli"."""
    if not (letters := letters_in(answer)):
        return letters
    is_longer = len(_DRESS.sub("", answer.strip().partition("\n")[0]).strip(" .:")) > 1
    return (is_longer and _by_text(answer, options)) or letters


def _by_text(answer: str, options: list[str]) -> frozenset[str]:
    index = index_of_text(_DRESS.sub("", answer.strip().partition("\n")[0]), options)
    return frozenset(() if index is None else ascii_uppercase[index : index + 1])
