"""Finds the LaTeX in a text, and converts it to MathML, which browsers draw without a script."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from math_core import LatexToMathML

from rollsift.report.markup import Html, el, in_full

_LONGEST, _DEEPEST, _WIDE = 4000, 30, 30  # characters, elements, characters
_ENVIRONMENTS = r"(?:align|aligned|equation|gather|eqnarray|cases|array|[pbv]?matrix)\*?"
# No formula may hold its own opening, so a text full of openings is still read once.
_PIECE = re.compile(
    r"(?P<code>^[ \t]*+(?P<fence>```|~~~)[^`\n]*+\n.*?(?:^[ \t]*+(?P=fence)|\Z)|`[^`\n]++`)"
    r"|\\\[(?P<brackets>(?:[^\\`]|\\[^\[\]])++)\\\]"
    r"|\\\((?P<parentheses>(?:[^\\`]|\\[^()])++)\\\)"
    r"|\$\$(?P<dollars>(?:[^\\$`]|\\.)++)\$\$"
    r"|\$(?P<dollar>(?:[^\\$`\n]|\\[^$]|\\\$|\n(?!\n))++)\$(?!\d|<<)"
    rf"|(?P<environment>\\begin(?P<name>\{{{_ENVIRONMENTS}\}})"
    r"(?:(?!\\(?:begin|end)(?P=name)).)*+\\end(?P=name))"
    r"|(?P<box>\\boxed\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\})++\})"
    r"|\\[\\$]",
    re.DOTALL | re.MULTILINE,
)
_DISPLAYED = ("brackets", "dollars", "environment")
_PROSE = re.compile(r"<<|^\s|\s$|[a-z]{3} [a-z]{2}")  # between two prices
_NOTATION = re.compile(r"\\[a-zA-Z]|[\^_]")
_SPELLINGS = [
    (re.compile(pattern), usual)
    for pattern, usual in (
        (r"(?<!\\)%", r"\\%"),  # a model means per cent, and no comment
        (r"\\mbox\b", r"\\text"),
        (r"\\phantom\{[^{}]{0,4}\}", r"\\quad "),  # a blank to be filled in
        (r"\{(align|equation|gather)\}", r"{\1*}"),
        (r"\{eqnarray\*?\}", "{align*}"),
    )
]
_DEFINES = re.compile(r"\\(?:[gex]?def|let|[a-z]*command)(?![a-zA-Z])")  # and so may multiply
# Anything but MathML's own elements, an anchor, and whatever would hide a part of the formula.
_UNWANTED = re.compile(r"<(?!/?m)|<mphantom|<[^>]*(?: id=|href=|color[:=])")
_TAG = re.compile(r"<(/?)[^>]*?(/?)>")
_CONVERTER = LatexToMathML(fancy_error=False, allow_unreliable_rendering=True)


class Formula(NamedTuple):
    """A formula in a text."""

    written: str  # with its delimiters
    latex: str
    is_displayed: bool = False  # on a line of its own


def split_formulas(text: str) -> Iterator[str | Formula]:
    """Yields a text's formulas and what lies between them. Code and prices are no formulas."""
    done = at = 0
    while found := _PIECE.search(text, at):
        kind, at = found.lastgroup, found.end()
        if kind in (None, "code"):
            continue
        latex = found[kind]
        if kind == "dollar" and _PROSE.search(latex) and not _NOTATION.search(latex):
            at = found.start() + 1
            continue
        yield text[done : found.start()]
        yield Formula(found[0], latex, kind in _DISPLAYED)
        done = at
    yield text[done:]


def draw(formula: Formula) -> Html:
    """Returns a formula as MathML, or as it was written if it fails or is huge."""
    if not (mathml := _mathml(formula)):
        return el("span.latex", in_full(formula.written))
    is_wide = len(formula.latex) > _WIDE
    tag = "span.displayed" if formula.is_displayed else "span.long" if is_wide else "span"
    return el(tag, Html(mathml), dir="ltr")


def draw_answer(answer: str) -> Html:
    """Returns an answer or a gold, which is often LaTeX without delimiters."""
    parts = list(split_formulas(answer))
    if len(parts) == 1 and re.search(r"\\[a-zA-Z]|\^", answer):
        parts = [Formula(answer, answer)]
    drawn = (part if isinstance(part, str) else draw(Formula(*part[:2])) for part in parts)
    return el("bdi", drawn, title=answer)


def _mathml(formula: Formula) -> str:
    latex = formula.latex
    if len(latex) > _LONGEST or _DEFINES.search(latex):
        return ""
    for pattern, usual in _SPELLINGS:
        latex = pattern.sub(usual, latex)
    if "\\\\" in latex and "\\begin" not in latex and "\\substack" not in latex:
        latex = rf"\begin{{aligned}}{latex}\end{{aligned}}"  # or its lines would run together
    try:
        mathml = _CONVERTER.convert_with_local_state(latex, displaystyle=formula.is_displayed)
    except BaseException:  # a panic in Rust is no Exception
        return ""
    steps = (-1 if closes else not is_empty for closes, is_empty in _TAG.findall(mathml))
    return "" if _UNWANTED.search(mathml) or max(accumulate(steps)) > _DEEPEST else mathml
