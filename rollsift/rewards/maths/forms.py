"""Whether an answer is worked out, and not only equal to the gold."""

import math
import re

from rollsift.rewards.maths import exact
from rollsift.rewards.maths.shapes import Shape, Single, split

_PLAIN = re.compile(rf"-?(?:{exact.NUMBER})(?: ?(?:\\cdot|\*) ?10\^[{{(]-?\d++[}})])?")
_FRACTION = re.compile(
    r"-? ?\(?(?:\d++\+)?(?:\\frac ?\{-?(\d++)\} ?\{(\d++)\}|(\d++) ?/ ?(\d++))\)?"
)
_OPERATION = re.compile(r"(?<=[\w)}] )-|(?<=[\w)}])-|[+*/^!]|\\(?!pi|text|infty)[a-zA-Z]++")
_SPARE = 2  # operations: \frac{\sqrt{2}}{2} is as good as 2^{-1/2}
_TO_DO = re.compile(r"\\(?:sum|prod|int|lim|gcd|lcm|binom|max|min|lfloor|lceil)(?![a-z])")


def is_number(text: str) -> bool:
    """Returns whether a text is a decimal, or a fraction in its lowest terms."""
    if found := _FRACTION.fullmatch(text):
        over, under = (int(part[:100]) for part in found.groups() if part)
        return under > 1 and math.gcd(over, under) == 1
    return bool(_PLAIN.fullmatch(text))


def values_of(shape: Shape) -> list[Single]:
    """Returns a shape's values. Of an equation that shows its working, that is the last side."""
    if not isinstance(shape, Single):
        return [value for item in shape.items for value in values_of(item)]
    sides, relations = split(shape.text, "=")
    return [Single(sides[-1], shape.unit, shape.name) if relations else shape]


def is_evaluated(answer: Shape, gold: Shape) -> bool:
    golds = values_of(gold)
    if is_plain(answer):
        return True
    if is_plain(gold):
        return False
    given, wanted = (" , ".join(v.text for v in values) for values in (values_of(answer), golds))
    is_done = set(_TO_DO.findall(given)) <= set(_TO_DO.findall(wanted))
    return is_done and len(_OPERATION.findall(given)) <= len(
        _OPERATION.findall(wanted)
    ) + _SPARE * len(golds)


def is_plain(shape: Shape) -> bool:
    """Returns whether all the values are numbers, with or without their units, or words."""
    return all(
        value.words or is_number(re.sub(r" ?(?:\\text.*|[A-Za-z][A-Za-z/]*+)$", "", value.text))
        for value in values_of(shape)
    )
