"""Exact arithmetic on the plain part of LaTeX: rationals, square roots, `i`, `\\pi` and variables.

A value is a sum of monomials with rational coefficients. The square roots of distinct primes and
of -1 are linearly independent, so two values are equal just when their terms are.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction

# A monomial is sorted (atom, power) pairs. The atom "√7" is a prime's root, and "√-1" is i.
Monomial = tuple[tuple[str, int], ...]
Value = dict[Monomial, Fraction]

NUMBER = r"\d*+\.\d*+\\(?:overline|bar)\{\d++\}|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_TOKEN = re.compile(rf"{NUMBER}|(?:\\[a-zA-Z]++|[a-zA-Z])(?:_\{{\w++\}})?|\S")
_VARIABLE = re.compile(
    r"(?:[a-zA-Z]|\\(?:pi|alpha|beta|gamma|theta|lambda|mu|rho|sigma|tau|phi|omega))(?:_\{\w++\})?"
)
_CLOSING = {"(": ")", "{": "}"}

# Beyond these the fast path would not be fast.
_MOST_BITS = 400_000
_MOST_TERMS = 400
_LARGEST_RADICAND = 10**9


class _Undecided(Exception):
    """The text is outside what this module can evaluate."""


def evaluate(text: str) -> Value | None:
    """Returns the value of normalised text, or None if it takes more than this module knows."""
    parser = _Parser(text)
    try:
        value = parser.sum()
    except _Undecided:
        return None
    return None if parser.tokens else value


def number(token: str) -> Fraction | None:
    """Returns the value of a match of NUMBER, or None if its exponent is too large to write out."""
    head, repeats, period = token.partition("\\")
    if repeats:
        digits = period[period.index("{") + 1 : -1]
        shift = 10 ** len(head.partition(".")[2])
        tail = Fraction(Decimal(digits)) / (10 ** len(digits) - 1) / shift
        return Fraction(Decimal(f"0{head}")) + tail
    if len(token.lower().partition("e")[2].lstrip("+-0")) > 5:
        return None
    # Decimal has no limit on digits, as int has.
    return Fraction(Decimal(token))


class _Parser:
    """A recursive descent parser that evaluates as it reads."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self) -> str:
        if not self.tokens:
            raise _Undecided
        return self.tokens.pop()

    def sum(self) -> Value:
        total = dict(self.product())
        while self.peek() in ("+", "-"):
            for monomial, coefficient in self.product().items():
                _accumulate(total, monomial, coefficient)
        return total

    def product(self) -> Value:
        value = self.signed()
        while (token := self.peek()) not in ("", "+", "-", ")", "}"):
            if token in ("*", r"\cdot"):
                self.take()
                value = _multiply(value, self.signed())
            elif token == "/":
                self.take()
                value = _multiply(value, _invert(self.signed()))
            elif token[0].isdigit() or token[0] in ".{":
                raise _Undecided
            else:
                value = _multiply(value, self.power())
        return value

    def signed(self) -> Value:
        negative = False
        while self.peek() in ("+", "-"):
            negative ^= self.take() == "-"
        value = self.power()
        return {monomial: -factor for monomial, factor in value.items()} if negative else value

    def power(self) -> Value:
        value = self.atom()
        if self.peek() == "!":
            self.take()
            count = _integer(value)
            if not 0 <= count <= 5000 or self.peek() == "!":
                raise _Undecided
            value = _constant(Fraction(math.factorial(count)))
        if self.peek() == "^":
            self.take()
            value = _raise(value, _integer(self.atom()))
        return value

    def atom(self) -> Value:
        token = self.take()
        if token in _CLOSING:
            value = self.sum()
            if self.take() != _CLOSING[token]:
                raise _Undecided
            return value
        if token[0] in "0123456789." and token != "." and (rational := number(token)) is not None:
            return _constant(rational)
        if token in (r"\frac", r"\sqrt") and self.peek() == "{":
            first = self.atom()
            if token == r"\sqrt":
                return _root(first)
            if self.peek() != "{":
                raise _Undecided
            return _multiply(first, _invert(self.atom()))
        # `f(0)` may be a call, and `x(x+1)` is a product.
        is_call = self.peek() == "(" and self.tokens[-3:-2] == [")"] and token != r"\pi"
        if _VARIABLE.fullmatch(token) and not is_call:
            return {(("√-1" if token == "i" else token, 1),): Fraction(1)}
        raise _Undecided


def _constant(rational: Fraction) -> Value:
    return {(): rational} if rational else {}


def _rational(value: Value) -> Fraction:
    if any(value):
        raise _Undecided
    return value.get((), Fraction(0))


def _integer(value: Value) -> int:
    rational = _rational(value)
    if rational.denominator != 1:
        raise _Undecided
    return rational.numerator


def _accumulate(total: Value, monomial: Monomial, coefficient: Fraction) -> None:
    total[monomial] = total.get(monomial, 0) + coefficient
    if not total[monomial]:
        del total[monomial]


def _term(powers: dict[str, int], coefficient: Fraction) -> tuple[Monomial, Fraction]:
    """Moves whole powers of roots into the coefficient."""
    kept = []
    for atom, power in sorted(powers.items()):
        if atom[0] == "√":
            whole, power = divmod(power, 2)
            coefficient *= Fraction(int(atom[1:])) ** whole
        if power:
            kept.append((atom, power))
    if coefficient.numerator.bit_length() + coefficient.denominator.bit_length() > _MOST_BITS:
        raise _Undecided
    return tuple(kept), coefficient


def _multiply(left: Value, right: Value) -> Value:
    if len(left) * len(right) > _MOST_TERMS:
        raise _Undecided
    total: Value = {}
    for first, first_factor in left.items():
        for second, second_factor in right.items():
            powers = dict(first)
            for atom, power in second:
                powers[atom] = powers.get(atom, 0) + power
            _accumulate(total, *_term(powers, first_factor * second_factor))
    return total


def _invert(value: Value) -> Value:
    if len(value) != 1:
        raise _Undecided
    [(monomial, coefficient)] = value.items()
    return dict([_term({atom: -power for atom, power in monomial}, 1 / coefficient)])


def _raise(base: Value, exponent: int) -> Value:
    if abs(exponent) > _MOST_BITS or not (base or exponent):
        raise _Undecided
    if exponent < 0:
        base = _invert(base)
    value = _constant(Fraction(1))
    for bit in f"{abs(exponent):b}":
        value = _multiply(value, value)
        if bit == "1":
            value = _multiply(value, base)
    return value


def _root(value: Value) -> Value:
    rational = _rational(value)
    rest = abs(rational.numerator) * rational.denominator
    if rest > _LARGEST_RADICAND:
        raise _Undecided
    if not rest:
        return {}
    powers = {"√-1": int(rational < 0)}
    prime = 2
    while prime * prime <= rest:
        if rest % prime:
            prime += 1
        else:
            powers[f"√{prime}"] = powers.get(f"√{prime}", 0) + 1
            rest //= prime
    if rest > 1:
        powers[f"√{rest}"] = powers.get(f"√{rest}", 0) + 1
    return dict([_term(powers, Fraction(1, rational.denominator))])
