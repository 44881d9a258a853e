"""Gives one spelling to what LaTeX, HTML and Unicode can write in several ways."""
# ruff: noqa: RUF001

import html
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types
from rollsift.data.conversion import to_python

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, so each character counts as a word.
UNSPACED = (
    *((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF)),
    *((0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF)),
)
PADDING = 24  # bytes after the last text, so that one may read so far from any place

# Each spelling, with the commands and the characters that stand for it.
_SPELLINGS = {
    "-": "− – ‐",
    "*": "cdot times ast × · ⋅ ∗",
    "/": "div over choose ÷ ⁄ ∕",
    "<": "lt",
    ">": "gt",
    "<=": "le leq leqslant leqq ≤ ⩽ ≦",
    ">=": "ge geq geqslant geqq ≥ ⩾ ≧",
    "!=": "ne neq ≠",
    "=": "equiv ≡",
    "+-": "pm ±",
    " sqrt ": "√",
    " infty ": "∞",
    " triangle ": "bigtriangleup vartriangle △",
    " angle ": "measuredangle ∠",
    " mod ": "pmod bmod",
    " in ": "∈",
    " cup ": "∪",
    " cap ": "∩",
    " sum ": "∑",
    " prod ": "∏",
    " int ": "∫",
    " perp ": "bot ⊥",
    " parallel ": "∥",
    " floor ": "lfloor ⌊",
    " ceil ": "lceil ⌈",
    " l ": "ell",
    "\n": "newline par item 。 । ؟ “ ” 「 」",
}
# Commands that only lay out, or whose characters are punctuation.
_LAYOUT = """
    left right middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr limits nolimits
    displaystyle textstyle scriptstyle small large Large tiny quad qquad thinspace noindent hfill
    frac dfrac tfrac cfrac binom dbinom tbinom text textbf textit textrm texttt textsf textsc emph
    textnormal textup mbox hbox mathrm mathbf mathit mathsf mathtt mathbb mathcal mathscr mathfrak
    boldsymbol bm bold rm bf it em operatorname mathop ensuremath boxed fbox nonumber notag hline
    overline underline bar vec overrightarrow hat widehat tilde widetilde overarc underbrace
    dots ldots cdots dotsb dotsc dotsm vdots ddots circ degree prime colon mid vert lvert rvert Vert
    langle rangle rfloor rceil lbrace rbrace lbrack rbrack to rightarrow longrightarrow
    Rightarrow mapsto approx sim cong subset subseteq emptyset varnothing bullet textdollar percent
"""
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho"
_GREEK += " varsigma sigma tau upsilon phi chi psi omega"
# Those that take an argument lose it too, since it is no part of the text.
_COMMAND = re.compile(
    rb"\\(begin\{(?:array|tabular)\} ?\{[^{}\0]*\}|(?:begin|end|[hv]space\*?|label|tag)\{[^{}\0]*\}"
    rb"|[dt]?frac ?\d ?\d|[A-Za-z]+|\\)"
)
_TAG = re.compile(rb"</?(?:br|p|div|span|sup|sub|b|i|u|em|strong|math|code|pre|[uo]l|li) ?/?>")
_ENTITY = re.compile(rb"&(?:[a-zA-Z]{2,8}|#\d{1,6}|#x[0-9a-fA-F]{1,5});")


class _Characters(dict[int, str]):
    """A table for `str.translate` that leaves only ASCII beside letters, digits and marks."""

    def __missing__(self, code: int) -> str:
        sign = chr(code)
        if code > 127 and (kind := unicodedata.category(sign))[0] not in "LMN":
            sign = "" if kind == "Cf" else " "
        elif any(low <= code <= high for low, high in UNSPACED):
            sign = f" {sign} "
        elif code > 127:
            sign = sign.casefold()
        self[code] = sign
        return sign


class _Commands(dict[bytes, bytes]):
    """A table of what stands for each LaTeX command. One that is not listed is a word."""

    def __missing__(self, command: bytes) -> bytes:
        if command.isalpha():
            return b" %s " % command
        return b" %c/%c " % tuple(re.sub(rb"\D", b"", command)) if command[-1:].isdigit() else b" "


_CHARACTERS = _Characters()
_COMMANDS = _Commands.fromkeys(_LAYOUT.encode().split(), b" ")
for _spelling, _others in _SPELLINGS.items():
    _CHARACTERS |= {ord(sign): _spelling for sign in _others.split() if not sign.isascii()}
    _COMMANDS |= {name.encode(): _spelling.encode() for name in _others.split() if name.isascii()}
for _code, _name in enumerate(_GREEK.split(), ord("α")):
    for _form in (_name, _name.title(), f"var{_name}"):
        _COMMANDS[_form.encode()] = f" {chr(_code).casefold()} ".encode()


def plain(texts: pa.Array) -> tuple[bytes, np.ndarray]:
    """Returns the texts in one spelling, each after a line break, and where those breaks are.

    ASCII letters keep their case.
    """
    if (foreign := pc.invert(pc.string_is_ascii(texts))).true_count:
        each = map(_in_one_spelling, to_python(texts.filter(foreign)))
        texts = pc.replace_with_mask(texts, foreign, pa.array(each, texts.type))
    content = joined(texts, "\0")[0]
    if content.count(0) > len(texts) + PADDING:
        content = joined(pc.replace_substring(texts, "\0", " "), "\0")[0]
    content = _ENTITY.sub(_entity, _TAG.sub(b" ", content))
    parts = _COMMAND.split(content)
    parts[1::2] = map(_COMMANDS.__getitem__, parts[1::2])
    content = b"".join(parts)
    starts = np.flatnonzero(np.frombuffer(content, np.uint8) == 0)[: len(texts)]
    return content.replace(b"\0", b"\n"), starts


def each_plain(texts: pa.Array) -> list[bytes]:
    """Returns the same texts as `plain`, one by one."""
    content, starts = plain(texts)
    ends = [*starts[1:].tolist(), len(content) - PADDING]
    return [content[start + 1 : end] for start, end in zip(starts.tolist(), ends, strict=False)]


def joined(texts: pa.Array, mark: str = "\n") -> tuple[bytes, np.ndarray]:
    """Returns the bytes of the texts, each after a mark, and where those marks are."""
    lists = arrow_types.make_lists(texts, np.array([len(texts)]))
    content = pc.binary_join(lists, pa.scalar(mark, texts.type))[0].as_buffer().to_pybytes()
    lengths = pc.binary_length(texts).to_numpy() + 1
    return mark.encode() + content + mark.encode() * PADDING, np.cumsum(lengths) - lengths


def _in_one_spelling(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_CHARACTERS)


def _entity(found: re.Match[bytes]) -> bytes:
    return _in_one_spelling(html.unescape(found[0].decode())).encode()
