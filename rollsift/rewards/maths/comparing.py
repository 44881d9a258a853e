"""Decides whether an answer is the gold, and hands over what exact arithmetic cannot settle."""

import re
from fractions import Fraction
from typing import NamedTuple

from rollsift.rewards.maths import handover, units
from rollsift.rewards.maths.notation import split_unit
from rollsift.rewards.maths.shapes import Group, Shape, Single, split
from rollsift.rewards.maths.words import same_unit

_UNORDERED = ("list", "or", "set")
_INTERVALS = ("()", "[]", "(]", "[)", "union")
_RELATION = re.compile(r"[=<>]|\\(?:le|ge|ne)(?![a-z])")
_SPACE = re.compile(r"(?<!\d) | (?!\d)")
# `(C) 12`, unless another choice is named too.
_LETTERED = re.compile(r"(?:\\text\{)?\(([A-E])\)\}? (?!.*\b[A-E]\b)(.+)")
_VARIABLE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]|\\(?:alpha|beta|gamma|theta|lambda|phi|omega)")
_DECIMALS = re.compile(
    r"-?\d*+\.(\d++)(?:[eE]([-+]?\d{1,3})| ?(?:\\cdot|\*) ?10\^[{(](-?\d{1,3})[})])?"
)
_FUNCTIONS = re.compile(r"([a-zA-Z])\(([a-z])\)\1\(([a-z])\)")
_CLOCK = ("am", "pm")


class Comparison(NamedTuple):
    """Compares answers to one question, which tells a variable from a unit."""

    question: str = ""
    tolerance: float | None = None

    def same(self, gold: Shape, answer: Shape) -> bool:
        """Returns whether an answer is the gold.

        Not symmetric: an answer may repeat itself or show its working, and a gold may not.
        """
        if isinstance(gold, Single) and isinstance(answer, Single):
            return self._same_statement(gold, _with_the_argument_of(gold, answer))
        if _names_differ(gold, answer):
            return False
        if isinstance(gold, Group) and isinstance(answer, Group) and self._same_group(gold, answer):
            return True
        if isinstance(answer, Group) and answer.kind in _UNORDERED and answer.items:
            # `0.5 or 1/2` is one answer twice; `3 or 4` is right about neither.
            return all(self.same(gold, item) for item in answer.items)
        if isinstance(gold, Group) and gold.kind == "set" and len(gold.items) == 1:
            return self.same(gold.items[0], answer)
        if _is_built_set(gold) or _is_built_set(answer):
            return (
                _is_region(gold) and _is_region(answer) and handover.equal(gold.text, answer.text)
            )
        return False

    def _same_group(self, gold: Group, answer: Group) -> bool:
        if gold.kind == answer.kind == "set":
            return all(any(self.same(g, a) for a in answer.items) for g in gold.items) and all(
                any(self.same(g, a) for g in gold.items) for a in answer.items
            )
        if len(gold.items) != len(answer.items):
            return False
        if _is_point(gold) != _is_point(answer):
            # Nothing but their order says which of `1, 2` is x in `x = 1, y = 2`.
            point, other = (gold, answer) if _is_point(gold) else (answer, gold)
            if other.kind == "()":
                ordered = sorted(point.items, key=lambda item: item.name)
                return all(map(self.same, other.items, ordered))
            return other.kind in _UNORDERED and (
                all(map(self.same, gold.items, answer.items))
                if point is gold
                else self._pair_off(gold.items, answer.items)
            )
        if gold.kind == answer.kind == "union" or {gold.kind, answer.kind}.issubset(_UNORDERED):
            return self._pair_off(gold.items, answer.items)
        kinds, is_a_vector = (
            {gold.kind, answer.kind},
            len(gold.items) > 2 or "matrix" in gold.text + answer.text,
        )
        is_alike = len(kinds) == 1 or (kinds == {"()", "[]"} and is_a_vector)
        # The names in `(a, b) = (4, 5)` are in the order of a gold that lists the values.
        is_alike |= (gold.kind, answer.kind) == ("list", "()") and answer.name.startswith("(")
        return is_alike and all(map(self.same, gold.items, answer.items))

    def _pair_off(self, golds: tuple[Shape, ...], answers: tuple[Shape, ...]) -> bool:
        unmatched = list(answers)
        for gold in golds:
            match = next((answer for answer in unmatched if self.same(gold, answer)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def _same_statement(self, gold: Single, answer: Single) -> bool:
        if _RELATION.search(gold.text) or _names_differ(gold, answer):
            return _same_relation(gold, answer)
        if choice := _LETTERED.fullmatch(answer.text):
            is_letter = len(_spelling(gold)) == 1 and _spelling(gold).isalpha()
            answer = Single(choice[1]) if is_letter else Single(choice[2], answer.unit)
        sides, relations = split(answer.text, "=", r"\approx")
        if not relations:
            return self._same_quantity(gold, answer)
        steps = [Single(*split_unit(side), whole=side) for side in sides if side]
        if not steps or (gold.name and len(steps) == 2 and steps[0].text != gold.name):
            return _same_relation(gold, answer)
        if any(_RELATION.search(step.text) for step in steps):
            return False
        # `x^2 - x = 0` is a problem, not the answer 0.
        if steps[-1].text == "0" and len(steps) == 2 and not _is_number(steps[0]):
            return False
        if r"\approx" in relations:
            # `\sqrt{2} \approx 1.41` states the first number; the rest is its rounding.
            stated = [step for step in steps if _is_number(step)] or steps[-1:]
            return self._same_quantity(gold, stated[0])
        return all(
            self._same_quantity(gold, step)
            for step in steps
            if _is_number(step) or step is steps[-1]
        )

    def _same_quantity(self, gold: Single, answer: Single) -> bool:
        wanted, given = (units.quantity_in(each.whole, self.question) for each in (gold, answer))
        if (
            wanted
            and given
            and wanted.unit != given.unit
            and "degree" not in (gold.unit, answer.unit)
        ):
            # A rational is converted itself, since Celsius is no multiple of kelvins.
            is_rational = _is_rational(value := Single(given.value))
            number = units.converted(
                _as_number(value) or Fraction(0) if is_rational else Fraction(1),
                given.unit,
                wanted.unit,
            )
            text = str(number) if is_rational else f"({given.value})*{number}"
            return number is not None and self._same_value(Single(wanted.value), Single(text))
        gold, answer = (
            Single(found.value, each.unit or found.unit.lower()) if found else each
            for each, found in ((gold, wanted), (answer, given))
        )
        if (gold.unit == "degree") != (answer.unit == "degree") and self._same_angle(gold, answer):
            return True
        if {gold.unit, answer.unit} == {"dollar", "cent"}:
            cents = (f"({s.text})*100" if s.unit == "dollar" else s.text for s in (gold, answer))
            return self._same_value(*map(Single, cents))
        if not (wanted and given and wanted.unit == given.unit) and not same_unit(
            gold.unit, answer.unit
        ):
            return False
        if self._same_value(gold, answer):
            return True
        if gold.unit == "%" and not answer.unit:
            return self._same_value(Single(f"({gold.text})/100"), answer)
        if answer.unit == "%" and not gold.unit:
            return self._same_value(gold, Single(f"({answer.text})/100"))
        return False

    def _same_angle(self, *both: Single) -> bool:
        """Compares two angles, of which one is in degrees.

        The other must show that it is in radians.
        """
        if not any(each.unit == "rad" or (not each.unit and r"\pi" in each.text) for each in both):
            return False
        texts = (rf"({s.text})\pi/180" if s.unit == "degree" else s.text for s in both)
        return self._same_value(*map(Single, texts))

    def _is_near(self, gold: Single, answer: Single) -> bool:
        """Returns whether an answer is within the tolerance, or the gold is its rounding."""
        if (wanted := _as_number(gold)) is None or (given := _as_number(answer)) is None:
            return False
        allowed = abs(wanted) * Fraction(str(self.tolerance))
        if (rounded := _DECIMALS.fullmatch(gold.text)) and rounded[1].strip("0"):
            last_digit = int(rounded[2] or rounded[3] or 0) - len(rounded[1])
            allowed = max(allowed, Fraction(10) ** last_digit / 2)
        return abs(given - wanted) <= allowed

    def _same_value(self, gold: Single, answer: Single) -> bool:
        if _squeeze(gold.text) == _squeeze(answer.text):
            return True
        if gold.words or answer.words:
            return _spelling(gold) == _spelling(answer)
        if self.tolerance is not None and self._is_near(gold, answer):
            return True
        if gold.value is not None and answer.value is not None:
            return gold.value == answer.value
        if ":" in gold.text or ":" in answer.text:
            return self._same_ratio(gold, answer)
        if _RELATION.search(answer.text):
            return False
        return handover.equal(gold.text, answer.text)

    def _same_ratio(self, gold: Single, answer: Single) -> bool:
        """Compares ratios.

        `3:4` is `3/4`, but two texts with colons may be times, and must agree part by part.
        """
        golds, answers = (
            [Single(part.strip()) for part in s.text.split(":")] for s in (gold, answer)
        )
        if len(golds) == len(answers):
            return all(map(self._same_value, golds, answers))
        if len(golds) + len(answers) != 3 or gold.unit in _CLOCK or answer.unit in _CLOCK:
            return False
        return self._same_value(
            *(Single("/".join(f"({p.text})" for p in s)) for s in (golds, answers))
        )


def _with_the_argument_of(gold: Single, answer: Single) -> Single:
    """Renames the answer's argument to the gold's, since `f(m) = 2m` is `f(n) = 2n`."""
    found = _FUNCTIONS.fullmatch(gold.name + answer.name)
    if not found or found[2] in re.sub(r"\\[a-zA-Z]++", "", answer.text):
        return answer
    text = re.sub(rf"(\\[a-zA-Z]++)|{found[3]}", lambda each: each[1] or found[2], answer.text)
    return Single(text, answer.unit, gold.name)


def _names_differ(gold: Shape, answer: Shape) -> bool:
    """Returns whether the two sides name different things.

    Either side may leave its name out, and `y` is another name for `f(x)`.
    """
    return len({gold.name.replace("f(x)", "y"), answer.name.replace("f(x)", "y")} - {""}) == 2


def _is_built_set(shape: Shape) -> bool:
    return r"\cup" in shape.text or r"\setminus" in shape.text


def _is_region(shape: Shape) -> bool:
    if isinstance(shape, Group):
        return shape.kind in _INTERVALS
    return _is_built_set(shape) or bool(_RELATION.search(shape.text))


def _is_point(group: Group) -> bool:
    names = {item.name for item in group.items}
    return group.kind == "list" and "" not in names and len(names) == len(group.items)


def _is_rational(single: Single) -> bool:
    return single.value is not None and not any(single.value)


def _as_number(single: Single) -> Fraction | None:
    if _is_rational(single):
        return (single.value or {}).get((), Fraction(0))
    return None if ":" in single.text else handover.as_number(single.text)


def _is_number(single: Single) -> bool:
    return not _VARIABLE.search(single.text)


def _same_relation(gold: Single, answer: Single) -> bool:
    gold_text, answer_text = (f"{s.name}={s.text}" if s.name else s.text for s in (gold, answer))
    if _squeeze(gold_text) == _squeeze(answer_text):
        return True
    return bool(_RELATION.search(answer_text)) and handover.equal(gold_text, answer_text)


def _spelling(single: Single) -> str:
    return (single.words or single.text.casefold()).replace(" ", "")


def _squeeze(text: str) -> str:
    return _SPACE.sub("", text)
