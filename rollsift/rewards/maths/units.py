"""Physical units, which pint knows and converts. It is imported on first use."""

import re
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, NamedTuple

from rollsift.rewards.pool import effort

_VALUE_AND_REST = re.compile(
    r"((?:\\(?:frac|sqrt|pi|cdot)(?![a-z])|\d[eE][-+]?\d|[\d .+\-*/^(){}])++)(\D.*)"
)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\text|\\cdot|[{}*]|\.$", " "),
        (r"(?:\\mu|[\u00b5\u03bc]) *", "u"),
        (r"\\AA\b|[\u00c5\u212b]", "angstrom"),
        (r" *(?:\\Omega|[\u03a9\u2126])", "ohm"),
        (r"(?:°|\bdegrees?) *(?:([CF])|(C)elsius|(F)ahrenheit)\b", r"deg\1\2\3"),
        (r" *\^ *\(?(-?\d)\)?", r"^\1"),
    ]
]
_TWO_PARTS = re.compile(r"(\d++)(\D++)(\d[\d.]*+)(\D++)")
_PHRASE = re.compile(r"(?:[A-Za-z]++(?:\^-?\d)?|[ /()])++")
# Outside \text, other short runs of letters are more likely a product, such as `at` or `ab`.
_SYMBOL = re.compile(
    r"[pnumckMGT]?(?:m|g|s|A|K|mol|Hz|N|Pa|J|W|C|V|F|ohm|T|H|L|eV|Wh|M|cal|bar|Wb)"
    r"|dB|h|hr|ml|ft|lb|oz|mph|rpm|atm|deg[CF]"
)
_GLUED = "gJNKVWL"  # 310g is a mass, and 2m is twice m
_MATHEMATICS = re.compile(r"\$[^$]++\$|\\\(.*?\\\)|\b[A-Za-z] ?[=+*^]|[=+*] ?[A-Za-z]\b")
_NO_VARIABLES = re.compile(r"\\(?:text|mathrm)\{[^{}]*+\}|\\[a-zA-Z]++|(?<=\d) [A-Za-z/]++")


class Quantity(NamedTuple):
    """A number's text, and its unit as pint spells it."""

    value: str
    unit: str


@lru_cache(maxsize=256)
def variables_in(question: str) -> frozenset[str]:
    """Returns the letters that a question uses in its mathematics, which are then no units."""
    spans = " ".join(_MATHEMATICS.findall(question))
    return frozenset(re.findall("[A-Za-z]", _NO_VARIABLES.sub(" ", spans)))


def quantity_in(text: str, question: str) -> Quantity | None:
    """Returns the number and the unit of one normalised value, if it has a known unit."""
    if parts := _TWO_PARTS.fullmatch(text.replace("and ", "")):  # such as 1 hour 30 minutes
        large, small = (quantity_in(parts[at] + parts[at + 1], question) for at in (1, 3))
        if large and small and (ratio := converted(Fraction(1), large.unit, small.unit) or 0) > 1:
            return Quantity(f"{large.value}*{ratio}+{small.value}", small.unit)
    if not (found := _VALUE_AND_REST.fullmatch(text)) or not any(map(str.isdigit, found[1])):
        return None
    value, unit = found[1].strip().removesuffix(r"\cdot"), found[2]
    is_text = "\\text" in unit
    for pattern, replacement in _SPELLINGS:
        unit = pattern.sub(replacement, unit)
    if len(unit := " ".join(unit.split())) > 60 or not _PHRASE.fullmatch(unit):
        return None
    names = re.findall("[A-Za-z]+", unit)
    if not is_text:
        is_glued = len(names) == len(names[0] if names else "") == 1 and not found[1].endswith(" ")
        if (is_glued and unit not in _GLUED) or set("".join(names)) <= variables_in(question):
            return None
        if not all(_SYMBOL.fullmatch(name) or len(name) > 2 for name in names):
            return None
    is_known = names and (
        all(map(_SYMBOL.fullmatch, names)) or (unit != "k" and _parsed(unit) is not None)
    )
    return Quantity(value, unit) if is_known else None


def converted(number: Fraction, unit: str, wanted: str) -> Fraction | None:
    """Converts a number exactly, or returns None if the two units do not measure the same."""
    units = _parsed(unit), _parsed(wanted)
    if any(each is None for each in units):
        return None
    import pint

    try:
        return Fraction(_registry().Quantity(number, units[0]).to(units[1]).magnitude)
    except pint.PintError:
        return None


@cache
def _registry() -> Any:
    with effort.loading():
        import pint

        return pint.UnitRegistry(non_int_type=Fraction)


@lru_cache(maxsize=1024)
def _parsed(unit: str) -> Any:
    registry = _registry()
    try:
        # In J/mol K, all that follows the stroke divides.
        over, stroke, under = unit.partition("/")
        return registry.parse_units(f"{over}/({under})" if stroke and "/" not in under else unit)
    except Exception:  # its parser raises errors of many kinds
        return None
