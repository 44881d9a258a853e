"""The words that announce an answer, for every built-in grader, in the languages of MMMLU."""

from collections.abc import Iterator
from typing import Any

PRED = "pred"  # the entry for the answer that was found, as verl names it
_LONGEST_PRED = 1000

# A language's words for "answer", and those for "is", which may stand in place of a colon.
_WORDS = (
    ("Antwort", "ist|lautet"),
    ("Respuesta|respuesta", "es"),
    ("Resposta|A resposta|resposta", "é"),
    ("Risposta|risposta", "è"),
    ("Réponse|réponse", "est"),
    ("Jawaban|jawaban|Jawabannya|jawabannya", "adalah"),
    ("Jibu|jibu", "ni"),
    ("Idahun|Idáhùn|Ìdáhùn|ìdáhùn|Àdáhùn", "ni"),
    ("Ответ|ответ", "\u2014"),
    ("إجابة|الجواب", "هي|هو"),
    ("उत्तर", "है"),
    ("উত্তর", "হল"),
)
_FINAL = "finale?|correct[ae]|correta|corretta|akhir|yang benar|sahihi|النهائية?|الصحيحة"
_COLON = "[:\uff1a\u0983]"
# Every branch opens with a literal, which lets the engine skip ordinary text quickly.
MARKER = "|".join(
    [
        *(
            rf"{word}(?:[* ]*+:|(?: to (?:the|this|your) \w++)?"
            r"[* ]++(?:is|are|(?:would|should|must|will) be)\b)"
            for word in ("answers?+", "Answers?+")
        ),
        r"ANSWER[* ]*+(?::|IS\b)",
        *(
            # "The answer is correct" only remarks on one.
            rf"{word}(?: (?:{_FINAL}))?[* \xa0\u202f]*+(?:{_COLON}|(?<=[* ])(?:{verbs})(?=[\s*:])"
            r"(?![\s*:]*+[a-z\u0430-\u044f\u0600-\u09ff]{3}):?)"
            for words, verbs in _WORDS
            for word in words.split("|")
        ),
        rf"答(?:案[*\s]*+(?:[是为:\uff1a】]|应[该为是]++){_COLON}?|えは|[え复曰]?[* ]*+{_COLON})",
        rf"故选{_COLON}?|正解[は:\uff1a]|답(?:(?<=정답)은|변?[* ]*+:)",
    ]
)


def search_starts(text: str) -> Iterator[int]:
    """Yields ever earlier places from which to look for the last marker, and at last 0."""
    size = 400
    while 2 * size < len(text):
        start = len(text) - size
        yield text.rfind("\n", start - size // 2, start) + 1 or start
        size *= 8
    yield 0


class Graded(dict[str, Any]):
    """A built-in grader's score and answer, which need none of the checks of a user's result."""


def graded(is_right: float, answer: str | None) -> Graded:
    """Returns a grader's result, with the answer that it found."""
    return Graded(score=float(is_right), pred=answer[:_LONGEST_PRED] if answer else None)
