"""Splits a text into words, numbers and signs, and says where its sentences begin and end."""

import re
from functools import cached_property

ASKS = (b"compute", b"determine", b"calculate", b"evaluate", b"what is")  # the same as "find"
NO_LETTERS = bytes(b for b in range(128) if not chr(b).isalnum())

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_UNITS += " fifteen sixteen seventeen eighteen nineteen"
_TENS = b"twenty thirty forty fifty sixty seventy eighty ninety".split()
_NUMBER_WORDS = {
    **{word.encode(): b"%d" % n for n, word in enumerate(_UNITS.split())},
    **{word: b"%d0" % n for n, word in enumerate(_TENS, 2)},
    **{sign.encode(): b"%d" % n for n, sign in enumerate("零一二三四五六七八九十")},
    **{b"hundred": b"100", b"thousand": b"1000", b"million": b"1000000", b"twice": b"2"},
    **{"两".encode(): b"2", "百".encode(): b"100", "千".encode(): b"1000", "万".encode(): b"10000"},
}
SPELT = {n: [w for w in _NUMBER_WORDS if _NUMBER_WORDS[w] == n] for n in _NUMBER_WORDS.values()}
SPELT |= {b"%d" % n: [_TENS[n // 10 - 2]] for n in range(20, 100)}
_SAME = _NUMBER_WORDS | dict.fromkeys(ASKS, b"find") | {b"pi": "π".encode()}
FUNCTIONS = {
    *b"sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh log ln exp sqrt".split()
}
FUNCTIONS |= {"π".encode(), b"infty"}
SIGNS = {*b"+ - = < > <= >= != ^ * /".split()}
_NAMES_A_WORD = {b"word", b"string"}
_OF_SPELLING = {*_NAMES_A_WORD, *b"words strings letter letters anagram anagrams".split()}
# The first line is what is passed over: tags, emphasis, dashes and labels such as (a).
_TOKEN = re.compile(
    rb"<[/|]*[a-z_]{3,}\|?>|\*\*|--+|(?<![\w)}])\((?:[a-h]|i{1,3}|iv)\)(?= [\w$])"
    rb"|(what is\b|[a-z\x80-\xff]+|\d+(?:(?:\{?,\}?(?:\\!)? ?|\\[, ]| )\d{3}(?!\d))*(?:\.\d+)?"
    rb"|(?<![\w.)}])\.\d+|[<>!]=|[-+=<>^*/])"
)
DRAWING = re.compile(rb"\[asy\].*?\[/asy\]|!\[[^\]\n]*\]\([^)\s]*\)", re.S)
_POWER_THEN_INDEX = re.compile(rb"(\^(?:\{[^{}]*\}|\w))(_(?:\{[^{}]*\}|\w))")
_BREAK = re.compile(rb'[\n"?!;]|[.:](?!\w)|\.(?<=[a-z]\.)(?=[A-Z])')
_OPENS, _CLOSES = re.compile(rb"[)\]>]"), re.compile(rb"[\[<][/|]|<[a-z_]{3,}>|\s\(A(?:\)|\Z)")


class Text:
    """The words, numbers and signs of a text that `typesetting.plain` has had."""

    def __init__(self, content: bytes) -> None:
        self._content = content = _POWER_THEN_INDEX.sub(rb"\2\1", DRAWING.sub(b"\n", content))
        self.tokens: list[bytes] = []
        self._spans: list[tuple[int, int]] = []
        for found in _TOKEN.finditer(content.lower()):
            if token := found[1]:
                self._add(_SAME.get(token, token), *found.span())
        if self.tokens[-1:] == [b"-"]:  # a dash, as it is before a word
            del self.tokens[-1], self._spans[-1]

    def _add(self, token: bytes, start: int, end: int) -> None:
        tokens, spans = self.tokens, self._spans
        if tokens and tokens[-1] == b"-":
            follows = self._written(-2) if len(tokens) > 1 and not self._gap(-1) else b""
            joins_a_word = is_word(follows)
            if joins_a_word or is_word(token):  # a hyphen or a dash, which is no minus
                del tokens[-1], spans[-1]
        if tokens and len(token) == 1 and token.isdigit() and self._written(-1).lower() in _TENS:
            token, start = tokens.pop()[:1] + token, spans.pop()[0]  # twenty-seven
        elif is_number(token):
            token = re.sub(rb"[^\d.]|^0(?=\.)", b"", token) if not token.isdigit() else token
            token = token.rstrip(b"0").rstrip(b".") or b"0" if b"." in token else token
        tokens.append(token)
        spans.append((start, end))

    @cached_property
    def operands(self) -> set[bytes]:
        """The words whose letters a problem is about, as in "the letters of the word TOOT"."""
        if _OF_SPELLING.isdisjoint(self.tokens):
            return set()
        has_case = not self._content.isupper()
        return {
            token
            for at, token in enumerate(self.tokens)
            if is_word(token)
            if (has_case and self._written(at).isupper())
            or (at and self.tokens[at - 1] in _NAMES_A_WORD and self.breaks_at(at + 1))
        }

    def may_begin(self, at: int) -> bool:
        """Returns whether a sentence, line or quote begins here, or a label or tag ends."""
        return (
            self.breaks_at(at) or bool(_OPENS.search(self._gap(at))) or self.tokens[at - 1] == b">"
        )

    def may_end(self, at: int) -> bool:
        """Returns whether a sentence ends here, or a closing tag or the first option begins."""
        return self.breaks_at(at) or bool(_CLOSES.search(self._gap(at) + self._written(at)))

    def breaks_at(self, at: int) -> bool:
        if not 0 < at < len(self.tokens):
            return True
        return bool(_BREAK.search(self._gap(at) + self._written(at)[:1].strip(b"!")))

    def reach(self, at: int, step: int, letters: int, within_sentence: bool = False) -> int:
        """Returns the place that lies so many letters on from this one, or back from it."""
        while letters > 0 and 0 <= at + step <= len(self.tokens):
            if within_sentence and self.breaks_at(at):
                break
            letters -= len(self.tokens[min(at, at + step)])
            at += step
        return at

    def between(self, one: int, other: int) -> list[bytes]:
        return self.tokens[min(one, other) : max(one, other)]

    def formula_goes_on(self, at: int, step: int) -> bool:
        """Returns whether a sign and another term follow this place, or come before it."""
        beyond = self.between(at, self.reach(at, step, 3, within_sentence=True))[::step]
        return len(beyond) > 1 and beyond[0] in SIGNS and not is_word(beyond[1])

    def has_capital_at(self, at: int) -> bool:
        """Returns whether a sentence seems to begin here, though no full stop ended the last."""
        return self._written(at)[:2].istitle() > self._written(at - 1)[:2].istitle()

    def _gap(self, at: int) -> bytes:
        return self._content[self._spans[at - 1][1] : self._spans[at][0]]

    def _written(self, at: int) -> bytes:
        return self._content[slice(*self._spans[at])]


def letters_of(text: bytes) -> bytes:
    """Returns the letters and digits of a text, in lower case."""
    return text.translate(None, NO_LETTERS).lower()


def is_number(token: bytes) -> bool:
    return token[-1:].isdigit()


def is_word(token: bytes) -> bool:
    """Returns whether this is prose, as far as one can tell it from the letters of a formula."""
    return len(token) > 2 and not is_number(token) and token not in FUNCTIONS
