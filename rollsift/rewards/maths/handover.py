"""Hands to Math-Verify what the exact path cannot decide. SymPy is imported on first use.

Math-Verify's own `parse` is passed over for the parser beneath it, because `parse` hides errors,
drops a trailing `m` or `t` as a unit, folds case, and reads `2(3)` as 5.
"""

import contextlib
import logging
import os
import re
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from rollsift.rewards.maths import exact
from rollsift.rewards.pool import effort

_NUMBER = re.compile(exact.NUMBER)
_DECORATED = re.compile(
    r"\\frac\{d(?:\^\{\d\})? ?\\?[a-zA-Z]++(?:_\{\w++\})?\}\{d ?[a-z](?:\^\{\d\})?\}|[a-zA-Z]'++|"
    r"(?<![a-zA-Z\\])(?:[a-zA-Z]|\\(?!log|sum|prod|int|lim)[a-zA-Z]++)_\{(?:[^{}]|\{[^{}]*+\})*+\}"
)
_PRIMES = re.compile(r"\^\{(?: ?\\prime)++ ?\}")
_DEGREES = re.compile(r"(?<![\d.])(\d[\d.]*+) ?°")
# The parser would multiply `4 2`, read prose as a product of letters, and skip unknown characters.
_NOT_MATHEMATICS = re.compile(
    r"\d \.?\d|\.\d*+\.|(?<![a-z^_])\{\d++\} ?\{|\d ?\{\d|\^\{[^{}]*+\}\^"
    r"|[?#\"@`']|\\approx|phantom|[^\x00-\x7f]"
)
_LONGEST = 1_000
_DIGITS = 300


@cache
def load() -> None:
    """Imports Math-Verify, and makes the first comparison, which builds the parser's tables."""
    for name in ("math_verify", "latex2sympy2_extended"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
    # GMP cannot be interrupted, and aborts the process on a number that is too large.
    os.environ.update(MPMATH_NOGMPY="1", SYMPY_GROUND_TYPES="python")
    with effort.loading():
        _equal(_expression(r"\frac{\sin(2x)}{2}"), _expression(r"\sin(x)\cos(x)"))


def as_number(text: str) -> Fraction | None:
    """Returns a text's value to thirty digits, if it is a real number."""
    load()
    with effort.attempt(), effort.little_memory():
        value = parsed.doit().evalf(30) if _is_scalar(parsed := _parse(text)) else None
        fits = value is not None and (value.is_Float or value.is_zero) and abs(value) < 10**_DIGITS
        return Fraction(str(value)) if fits else None
    return None


def equal(gold: str, answer: str) -> bool:
    """Returns whether Math-Verify finds two texts equal.

    Text that is not mathematics, or that cannot be worked out, equals nothing.
    """
    load()
    with effort.attempt(), effort.little_memory():
        parsed = _parse(answer)
        return parsed is not None and _equal(_parse(gold), parsed)
    return False


def _equal(gold: Any, answer: Any) -> bool:
    import sympy
    from math_verify import verify

    if gold is None:
        return False
    if _is_scalar(gold) and _is_scalar(answer):
        gold, answer = gold.doit(), answer.doit()
        if answer.has(sympy.nan, sympy.zoo) or _differ(gold, answer):
            return False
        if gold.is_Symbol or answer.is_Symbol:
            # Math-Verify compares a lone symbol by its spelling.
            gold, answer = gold - answer, sympy.S.Zero
    elif _is_scalar(gold) or _is_scalar(answer):
        return False
    elif _is_relation(gold) and _is_relation(answer):
        if _is_multiple(gold, answer):
            return True
        if not _can_compare_solutions(gold, answer):
            return False
    return bool(
        verify(
            gold,
            answer,
            numeric_precision=_DIGITS,
            allow_set_relation_comp=True,
            timeout_seconds=None,
            raise_on_error=True,
        )
    )


def _is_scalar(parsed: Any) -> bool:
    import sympy

    return isinstance(parsed, sympy.Expr) and not parsed.is_Matrix


def _is_relation(parsed: Any) -> bool:
    return getattr(parsed, "is_Relational", False) and all(map(_is_scalar, parsed.args))


def _is_multiple(gold: Any, answer: Any) -> bool:
    """Returns whether one relation is the other with both sides scaled."""
    ratio = ((gold.lhs - gold.rhs) / (answer.lhs - answer.rhs)).doit().cancel()
    if not ratio.is_number or not (ratio.is_positive or ratio.is_negative):
        return False
    return bool(gold.rel_op == (answer if ratio.is_positive else answer.reversed).rel_op)


def _can_compare_solutions(gold: Any, answer: Any) -> bool:
    """Returns whether both relations are simple enough to solve, as Math-Verify's last resort."""
    import sympy

    if gold.free_symbols != answer.free_symbols:
        return False
    for relation in (gold, answer):
        side = (relation.lhs - relation.rhs).doit()
        if side.atoms(sympy.core.function.AppliedUndef):
            return False
        if len(side.free_symbols) > 2 and not side.is_rational_function():
            return False
    if gold.rel_op == answer.rel_op == "==" and _are_other_curves(gold, answer):
        return False
    # It would equate any two equations that have no solution.
    return gold.rel_op != "==" or bool(sympy.solve(gold.lhs - gold.rhs))


def _are_other_curves(*equations: Any) -> bool:
    """Returns whether two polynomial equations have different factors.

    Polynomials have the same roots only if they have the same factors. Solving is far slower.
    """
    sides = [(equation.lhs - equation.rhs).doit() for equation in equations]
    symbols = sorted(sides[0].free_symbols, key=str)
    if not symbols or not all(side.is_polynomial(*symbols) for side in sides):
        return False
    one, other = (side.as_poly(*symbols) for side in sides)
    are_rational = all(each.domain.is_ZZ or each.domain.is_QQ for each in (one, other))
    return are_rational and one.sqf_part().monic() != other.sqf_part().monic()


def _differ(gold: Any, answer: Any) -> bool:
    """Looks for a difference of any size, since Math-Verify rounds a small one to zero."""
    import sympy

    difference = gold - answer
    symbols = sorted(difference.free_symbols, key=str)
    point = {symbol: sympy.Rational(7 + 4 * i, 13 + 3 * i) for i, symbol in enumerate(symbols)}
    if difference.has(sympy.Derivative, sympy.Integral, sympy.Sum, sympy.Limit):
        return False
    try:
        value = difference.xreplace(point).evalf(15, maxn=_DIGITS, strict=True)
        # A true zero can leave rounding noise, which changes with the precision.
        again = difference.xreplace(point).evalf(40, maxn=_DIGITS, strict=True)
    except sympy.PrecisionExhausted:
        return False
    if not (value.is_number and value.is_finite) or value.is_zero:
        return False
    return bool(abs(value - again) < abs(value) / 1000)


@lru_cache(maxsize=1024)
def _parse(text: str) -> Any:
    """Returns None for a text that the parser refuses, which takes it the longest of all."""
    with effort.attempt():
        return _expression(text)
    return None


def _expression(text: str) -> Any:
    import sympy

    text = _DEGREES.sub(r"(\1\\cdot\\pi/180)", text)
    if len(text) > _LONGEST:
        return None
    text = _PRIMES.sub(lambda match: "'" * match[0].count("prime"), text)
    text = _DECORATED.sub(_plain_symbol, text)
    if _NOT_MATHEMATICS.search(text):
        return None
    text = _NUMBER.sub(_rational, text).replace("%", r"\%")
    parsed = _to_sympy(text)
    imaginary = {symbol: sympy.I for symbol in parsed.free_symbols if str(symbol) == "i"}
    return parsed.xreplace(imaginary) if imaginary else parsed


def _to_sympy(text: str) -> Any:
    """Parses as `latex2sympy` does, but first in ANTLR's quick mode.

    That gives the same tree, or an error.
    """
    from antlr4 import PredictionMode
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy

    config = ConversionConfig(interpret_as_mixed_fractions=False, lowercase_symbols=False)
    # Equations are compared by their solutions, which need not be real.
    converter = _Latex2Sympy(None, None if "=" in text else True, False, config=config)
    create = converter.create_parser

    def parser_for(part: str) -> Any:  # a function's arguments are parsed each by itself
        quick = create(part)
        quick._interp.predictionMode = PredictionMode.SLL
        with contextlib.suppress(Exception):
            tree = quick.math()
            return SimpleNamespace(math=lambda: tree)
        return create(part)

    converter.create_parser = parser_for
    return converter.parse(text)


def _rational(match: re.Match[str]) -> str:
    """Spells a decimal as a fraction, because Math-Verify rounds floats to six places."""
    if match[0].isdigit():
        return match[0]
    mantissa, _, exponent = (
        (match[0], "", "") if "\\" in match[0] else match[0].lower().partition("e")
    )
    value = exact.number(mantissa)
    assert value is not None, "only an exponent can be too large"
    fraction = rf"\frac{{{Decimal(value.numerator)}}}{{{Decimal(value.denominator)}}}"
    return rf"({fraction}\cdot 10^{{{exponent}}})" if exponent else fraction


def _plain_symbol(match: re.Match[str]) -> str:
    """Names by its bytes what the parser would refuse (`E_{1}`) or misread (`y'`, `dy/dx`)."""
    return f" q_{{{int.from_bytes(match[0].replace(' ', '').encode())}}}"
