"""Tells whether a response offers another answer beside its last one."""

import re

_DRESS = r"(?:[\s$*`,.(]|\\[()\[\] ]|\\text\{)*+"
_FEW_WORDS = r"(?:[ }]++\S++){1,3}+\s*+\Z"
_DOUBT = r"[Oo]r,? (?:maybe|perhaps|possibly)"
_LAST_MARK = r"(?:\\boxed\{|<answer>)[^\n]*+\s*+\Z"
_DOUBTS = re.compile(
    # Only a box that follows the doubt may settle it, and `math` reads that itself.
    rf"\b{_DOUBT}(?: it is| it's)?(?![^\n]*\\boxed)(?![^\n]*[.?!:] \S){_FEW_WORDS}"
    r"|[\dA-J)] is also (?:possible|plausible)\W*+\Z"
    rf"|</answer>{_DRESS}(?:{_DOUBT}|[Oo]r){_DRESS}{_LAST_MARK}"
)
_ALTERNATIVES = re.compile(
    rf"(?:\}}|</answer>|\n){_DRESS}(?:[Oo]r|[Aa]lternatively),?(?![^\n]*[.?!:] \S){_FEW_WORDS}"
    rf"|(?:\b{_DOUBT}|\b[Ee]ither [^.\n]* or|\bis not|\bisn't|\}}\$? ?/){_DRESS}{_LAST_MARK}"
)
# Each branch opens with a literal, so that most responses are passed over quickly.
_CUE = re.compile(r"or\b|Or\b|also|lternatively|is not|isn't|/(?!answer)")
_TAIL = 160


def is_in_doubt(words: str) -> bool:
    """Returns whether the final words end on a second guess, such as "or maybe 5"."""
    tail = words[-_TAIL:]
    return bool(_CUE.search(tail) and _DOUBTS.search(tail))


def has_alternatives(words: str) -> bool:
    """Returns whether the last words offer another answer, even by a plain "or".

    In mathematics, that may join two forms of one value.
    """
    tail = words[-_TAIL:]
    return bool(_CUE.search(tail) and (_DOUBTS.search(tail) or _ALTERNATIVES.search(tail)))
