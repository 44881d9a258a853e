"""The English that surrounds answers: units, hedges, and words that change a value."""

import re


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


HEDGE = r"(?:or|maybe|perhaps|possibly|alternatively|otherwise|either)"

_CARDINALS = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBERS = {word: str(value) for value, word in enumerate(_CARDINALS.split())}
SCALES = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}

# What follows "the answer is" when a model comments on an answer instead of giving one.
REMARKS = _set(
    "accurate above below boxed confirmed consistent correct exact final indeed plausible "
    "reasonable right same simplified unchanged unique valid verified"
)

# A number followed by one of these is not that number, so they are never dropped as units.
_NOT_UNITS = _set(
    "or and not no never maybe perhaps possibly either wrong incorrect false least most than "
    "plus minus negative over factorial root sqrt pi repeating recurring "
    "half halves thirds fourths fifths tenths hundredths thousandths "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen "
    "twenty thirty forty fifty sixty seventy eighty ninety"
).union(NUMBERS, SCALES, (scale + "s" for scale in SCALES))

_SPELLINGS = {
    "%": "percent pct",
    "am": "a.m",
    "c": "celsius",
    "f": "fahrenheit",
    "cent": "¢",
    "cm": "centimeter centimetre",
    "degree": "deg",
    "dollar": "usd",
    "ft": "foot feet",
    "g": "gram",
    "h": "hr hour",
    "in": "inch inches",
    "kg": "kilogram",
    "km": "kilometer kilometre",
    "l": "liter litre",
    "lb": "pound",
    "m": "meter metre",
    "mi": "mile",
    "min": "minute",
    "ml": "milliliter millilitre",
    "mm": "millimeter millimetre",
    "oz": "ounce",
    "pm": "p.m",
    "rad": "radian",
    "s": "sec second",
    "yd": "yard",
    "/": "per",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3"}
_SHORT = _set("yes no odd day lbs hrs mph kph kmh men sq per cup box car pen egg all")
_UNIT_PART = re.compile(r"[ap]\.m|[a-z]+|[/%¢]|-?\d")


def is_word(letters: str) -> bool:
    """Tells `apples` and `cm` from a product of variables such as `xy` or `abcd`."""
    lower = letters.lower()
    if len(lower) < 4:
        return len(lower) > 1 and (lower in _SHORT or lower in _SPELLINGS or lower in _SYMBOLS)
    return not set(lower).isdisjoint("aeiou") and list(lower) != sorted(lower)


def unit_of(phrase: str) -> str | None:
    """Returns a unit's one spelling, or None if the phrase does more than name a unit."""
    parts = _UNIT_PART.findall(phrase.lower())
    if not parts or not _NOT_UNITS.isdisjoint(parts) or parts[0] in ("squared", "cubed"):
        return None
    if "times" in parts[:-1] or phrase.strip(" {}") == "k":
        return None
    names, powers = [], []
    for part in parts:
        if part in _POWERS or part[-1].isdigit():
            powers.append(_POWERS.get(part, part))
        else:
            singular = part.removesuffix("s") if len(part) > 2 else part
            names.append(_SYMBOLS.get(part) or _SYMBOLS.get(singular, singular))
    return " ".join(names + powers).replace("mph", "mi / h")


def same_unit(first: str, second: str) -> bool:
    """Returns whether two units agree.

    Either side may leave its unit out, or say more: `5 apples` is `5 apples left`.
    """
    if not first or not second or first == second:
        return True
    shorter, longer = sorted((first.split(), second.split()), key=len)
    extra = longer[len(shorter) :]
    return longer[: len(shorter)] == shorter and all(word.isalpha() for word in extra)
