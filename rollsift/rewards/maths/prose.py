"""Cuts an answer out of the sentence that states it."""

import re

from rollsift.rewards.maths import languages
from rollsift.rewards.maths.words import HEDGE, NUMBERS, REMARKS, is_word, unit_of

_PLAIN = re.compile(r" ?(-?\d[\d,]*+(?:\.\d++)?)\.?\s*+")
_LEAD = re.compile(
    r"(?:[\s:*`#>]|<answer>|(?:therefore|thus|then|indeed|simply|just|exactly|equal to|actually"
    r"|approximately|about|still)\b,?)*+",
    re.IGNORECASE,
)
_DISPLAY = re.compile(r"\$\$(.*?)\$\$|\\\[(.*?)\\\]", re.DOTALL)
_SENTENCE_END = re.compile(
    r"\n|</|<\||<eoa>|[\u3002\uff01]|\.(?<![ap]\.m\.)(?<!\.\.)[*`]*+(?=\s|$)|!(?= [A-Z]|\s*+$)"
)
_EMPHASIS = re.compile(r"`|(?<![\w)])\*\*|\*\*(?![\w(-])|\*$")
_EXPLANATION = re.compile(
    r" (?:because|since|as|which|where|when|after|given|so|for|with|that)\b| \((?=[^()]*[a-z]{3})"
    r"|, (?!and )[a-z]++ [a-z]{2}"
)
_HEDGE = re.compile(rf"\b(?:{HEDGE}|but|could|might)\b", re.IGNORECASE)
_OR_NEXT = re.compile(rf"[.\s*`]*+{HEDGE}\b(?:{HEDGE}\b|it is|[ ,])*+([-$\\\d]\S*+)", re.IGNORECASE)
_DOUBT = re.compile(
    rf"\b(?:{HEDGE}|not|no|never|cannot|than|least|most|between|if|suppose|step|negative|minus"
    r"|half|twice|root|wrong|incorrect|over|under|above|below|except)\b|n't|\?",
    re.IGNORECASE,
)
_OPENING_WORD = re.compile(
    r"(?!sqrt|pi\b|sin|cos|tan|log|ln|exp)[A-Za-z]{2,}+(?= |$|'s )|[AI] [a-z]{2}"
)
_VALUE = re.compile(
    r"\$[^$\s](?:[^$]{0,300}[^$\s\\])?\$(?!\d)|\\\(.{1,300}?\\\)"
    r"|-?\$?\.?\d(?:[\d/]|[.,:]\d)*+(?:[^\s,.;)]++)?"
)
_COUNTED = re.compile(r"(\S*\d\$?) ([A-Za-z][A-Za-z /'.-]*+)")
_CONCLUDING = re.compile(
    rf"\W*+(?:(?:so|thus|therefore|hence|in total|in conclusion)\b|{languages.CONCLUDING})", re.I
)
_SECOND_THOUGHTS = re.compile(
    r"\d|\b(?:wait|but|however|actually|first|next|then|now|let|need)\b", re.I
)
_STATES = re.compile(r"\b(?:is|are|was|were|has|have|had|will|would|total|left)\b")
_GOES_ON = re.compile(
    r"\b(?:wait|but|however|first|next|then|now|let|we|I|so far|given|note|recall)\b", re.I
)
_BOLD = re.compile(r"\*\*([^*]++)(?:\*\*|$)")
_FULL_STOP = re.compile(r"(?:[.\u3002]|[a-z*]!|\*\*)\**+\Z")
_WORD = re.compile(r"(?<![\\a-zA-Z])[a-z]{2,}+")
_IS = re.compile(r" (?:is equal to|is|equals) ")
_UNSURE = re.compile(rf"\b(?:{HEDGE}|not|no|never|if|suppose|wrong|incorrect|false)\b|n't|\?", re.I)
_LONGEST_SENTENCE, _MOST_WORDS_IN_A_UNIT = 400, 3


def statement(text: str, kind: str) -> tuple[str | None, bool]:
    """Returns the answer that opens `text`, and whether it is firm enough to replace another.

    `kind` is the marker before the text: `#`, `A`, `<`, `label` or `phrase`.
    """
    if plain := _PLAIN.fullmatch(text):
        return plain[1], True
    lead = _LEAD.match(text)
    text = text[lead.end() :] if lead else text
    if display := _DISPLAY.match(text):
        sentence, rest = display[0], text[display.end() :]
    elif kind == "<" and "</answer>" in text:
        sentence, _, rest = text.partition("</answer>")
    elif end := _SENTENCE_END.search(text):
        sentence, rest = text[: end.start()], text[end.start() :]
    else:
        sentence, rest = text, ""
    sentence = _EMPHASIS.sub("", sentence).strip()
    if not any(map(str.isalnum, sentence)) and "∞" not in sentence and "π" not in sentence:
        return None, False
    if _OPENING_WORD.match(sentence) and "=" not in sentence[:6]:
        is_heading = kind == "#" and sentence.lower() not in NUMBERS and any(map(str.isalnum, rest))
        return (None, False) if is_heading else _worded(sentence, kind)
    answer = _without_commentary(sentence)
    if other := _OR_NEXT.match(rest):
        answer += f" or {other[1]}"
    return answer, True


def conclusion(text: str, after_reasoning: bool) -> str | None:
    """Returns an unmarked response's answer: a bare one, or a closing sentence's one value."""
    text = text.strip()
    if _DISPLAY.fullmatch(text):
        return text
    sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
    if len(sentences) == 1:
        is_whole = text.rstrip("*").endswith(".")
        return (is_whole and (_result(sentences[0]) or _in_bold(sentences[0]))) or _bare(text)
    if sentences and not _WORD.search(first := sentences[0]) and "=" in first:
        rest = text[text.index(first) + len(first) :]  # such as "I hope that this helps"
        if not (_SECOND_THOUGHTS.search(rest) or _DOUBT.search(rest) or "=" in rest):
            return first
    # Without a full stop the response may have been cut off in the middle of its working.
    if not (sentences and _FULL_STOP.search(text[-8:])):
        return None
    last = sentences[-1]
    plain, concludes = _EMPHASIS.sub("", last), after_reasoning or _CONCLUDING.match(last)
    if languages.has_words(last):
        return plain if concludes else None
    if concludes or (_STATES.search(last) and not _GOES_ON.search(last)):
        return _only_value(plain) or _result(last) or _in_bold(last)
    return _in_bold(last)


def _in_bold(sentence: str) -> str | None:
    """Returns the one value that a sentence sets in bold, among any others."""
    bold = _BOLD.findall(sentence)
    if len(bold) != 1 or _DOUBT.search(sentence) or _GOES_ON.search(sentence):
        return None
    return _only_value(bold[0]) if _VALUE.match(bold[0]) else None


def _bare(text: str) -> str | None:
    """Reads a bare answer.

    A value that only opens a sentence, as in `12 apples were left, so`, is no answer.
    """
    words = _WORD.findall(re.split(r"\b(?:because|since)\b", text)[0])
    if _OPENING_WORD.match(text) and any(map(str.isdigit, text)):
        is_whole = text.rstrip("*").endswith((".", "!")) or len(words) <= _MOST_WORDS_IN_A_UNIT + 1
    else:
        is_whole = len(words) <= _MOST_WORDS_IN_A_UNIT or not text[0].isdigit()
    return statement(text, "label")[0] if is_whole else None


def _result(sentence: str) -> str | None:
    """Reads `23 plus 10 is 33`, in which the values before the verb are the question's."""
    if len(sentence) > _LONGEST_SENTENCE or _UNSURE.search(sentence):
        return None
    _, *said = _IS.split(_EMPHASIS.sub("", sentence))
    return _only_value(said[0]) if len(said) == 1 and _VALUE.match(said[0]) else None


def _second_guesses(commentary: str) -> bool:
    hedge = _HEDGE.search(commentary)
    offers_more = hedge and any(map(str.isdigit, commentary[hedge.end() :]))
    return bool(offers_more) or "wrong" in commentary or "incorrect" in commentary


def _worded(sentence: str, kind: str) -> tuple[str | None, bool]:
    """Reads `even`, or `Ann has 3 apples`; a heading or a remark may look like either."""
    first = sentence.split()[0].lower()
    # These are all that is left of `the answer is in \boxed{}`.
    if first in REMARKS or sentence in ("in", "the"):
        return None, False
    if first == "not" or (first not in NUMBERS and not is_word(first) and sentence.isalpha()):
        return sentence, first != "not" or kind != "#"
    if not any(character.isdigit() or character in "$\\" for character in sentence):
        return sentence, kind != "#" and sentence.isalpha()
    if kind in ("label", "<"):
        return _only_value(sentence) or _result(sentence) or sentence, True
    return (None if kind == "#" else _only_value(sentence) or _result(sentence)), False


def _only_value(sentence: str) -> str | None:
    if len(sentence) > _LONGEST_SENTENCE or _DOUBT.search(sentence):
        return None
    values = list(_VALUE.finditer(sentence))
    if len(values) != 1:
        return None
    start = values[0].start()
    if sentence[:start].rstrip(" ")[-1:] in tuple("-\u2212+^/<>{√") or "\\" in sentence[:start]:
        return None
    if sentence[start - 1 : start].isalpha():
        return None
    return _without_commentary(sentence[start:].rstrip())


def _without_commentary(sentence: str) -> str:
    cut = _EXPLANATION.search(sentence)
    if cut and not _second_guesses(sentence[cut.start() :]):
        sentence = sentence[: cut.start()].rstrip(", ")
    # Outside LaTeX, letters set apart from a number are a unit, unless they read as a variable.
    counted = _COUNTED.fullmatch(sentence)
    if counted and unit_of(counted[2]):
        letters = counted[2]
        if len(letters) > 2 or letters in "mgsh":
            return rf"{counted[1]} \text{{ {letters}}}"
    return sentence
