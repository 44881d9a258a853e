"""Decide whether an answer is the gold, and hand over what exact arithmetic cannot settle."""

import re

from rollsift.rewards.maths import handover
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
_CLOCK = ("am", "pm")


def same(gold: Shape, answer: Shape) -> bool:
    """Not symmetric: an answer may repeat itself or show its working, and a gold may not."""
    if isinstance(gold, Single) and isinstance(answer, Single):
        return _same_statement(gold, answer)
    if _names_differ(gold, answer):
        return False
    if isinstance(gold, Group) and isinstance(answer, Group) and _same_group(gold, answer):
        return True
    if isinstance(answer, Group) and answer.kind in _UNORDERED and answer.items:
        # `0.5 or 1/2` is one answer twice; `3 or 4` is right about neither.
        return all(same(gold, item) for item in answer.items)
    if isinstance(gold, Group) and gold.kind == "set" and len(gold.items) == 1:
        return same(gold.items[0], answer)
    if _is_built_set(gold) or _is_built_set(answer):
        return _is_region(gold) and _is_region(answer) and handover.equal(gold.text, answer.text)
    return False


def _names_differ(gold: Shape, answer: Shape) -> bool:
    """Either side may leave its name out, and `y` is another name for `f(x)`."""
    return len({gold.name.replace("f(x)", "y"), answer.name.replace("f(x)", "y")} - {""}) == 2


def _is_built_set(shape: Shape) -> bool:
    return r"\cup" in shape.text or r"\setminus" in shape.text


def _is_region(shape: Shape) -> bool:
    if isinstance(shape, Group):
        return shape.kind in _INTERVALS
    return _is_built_set(shape) or bool(_RELATION.search(shape.text))


def _same_group(gold: Group, answer: Group) -> bool:
    if gold.kind == answer.kind == "set":
        return all(any(same(g, a) for a in answer.items) for g in gold.items) and all(
            any(same(g, a) for g in gold.items) for a in answer.items
        )
    if len(gold.items) != len(answer.items):
        return False
    if _is_point(gold) != _is_point(answer):
        # Nothing but their order says which of `1, 2` is x in `x = 1, y = 2`.
        point, other = (gold, answer) if _is_point(gold) else (answer, gold)
        if other.kind == "()":
            ordered = sorted(point.items, key=lambda item: item.name)
            return all(map(same, other.items, ordered))
        return other.kind in _UNORDERED and (
            all(map(same, gold.items, answer.items))
            if point is gold
            else _pair_off(gold.items, answer.items)
        )
    if gold.kind == answer.kind == "union" or {gold.kind, answer.kind}.issubset(_UNORDERED):
        return _pair_off(gold.items, answer.items)
    return gold.kind == answer.kind and all(map(same, gold.items, answer.items))


def _is_point(group: Group) -> bool:
    names = {item.name for item in group.items}
    return group.kind == "list" and "" not in names and len(names) == len(group.items)


def _pair_off(golds: tuple[Shape, ...], answers: tuple[Shape, ...]) -> bool:
    unmatched = list(answers)
    for gold in golds:
        match = next((answer for answer in unmatched if same(gold, answer)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def _same_statement(gold: Single, answer: Single) -> bool:
    if _RELATION.search(gold.text) or _names_differ(gold, answer):
        return _same_relation(gold, answer)
    if choice := _LETTERED.fullmatch(answer.text):
        is_letter = len(_spelling(gold)) == 1 and _spelling(gold).isalpha()
        answer = Single(choice[1]) if is_letter else Single(choice[2], answer.unit)
    sides, relations = split(answer.text, "=", r"\approx")
    if not relations:
        return _same_quantity(gold, answer)
    steps = [Single(*split_unit(side)) for side in sides if side]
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
        return _same_quantity(gold, stated[0])
    return all(
        _same_quantity(gold, step) for step in steps if _is_number(step) or step is steps[-1]
    )


def _is_number(single: Single) -> bool:
    return not _VARIABLE.search(single.text)


def _same_relation(gold: Single, answer: Single) -> bool:
    gold_text, answer_text = (f"{s.name}={s.text}" if s.name else s.text for s in (gold, answer))
    if _squeeze(gold_text) == _squeeze(answer_text):
        return True
    return bool(_RELATION.search(answer_text)) and handover.equal(gold_text, answer_text)


def _same_quantity(gold: Single, answer: Single) -> bool:
    if not same_unit(gold.unit, answer.unit):
        return False
    if _same_value(gold, answer):
        return True
    if gold.unit == "%" and not answer.unit:
        return _same_value(Single(f"({gold.text})/100"), answer)
    if answer.unit == "%" and not gold.unit:
        return _same_value(gold, Single(f"({answer.text})/100"))
    return False


def _same_value(gold: Single, answer: Single) -> bool:
    if _squeeze(gold.text) == _squeeze(answer.text):
        return True
    if gold.words or answer.words:
        return _spelling(gold) == _spelling(answer)
    if gold.value is not None and answer.value is not None:
        return gold.value == answer.value
    if ":" in gold.text or ":" in answer.text:
        return _same_ratio(gold, answer)
    if _RELATION.search(answer.text):
        return False
    return handover.equal(gold.text, answer.text)


def _same_ratio(gold: Single, answer: Single) -> bool:
    """`3:4` is `3/4`, but two texts with colons may be times, so they must agree part by part."""
    golds, answers = ([Single(part.strip()) for part in s.text.split(":")] for s in (gold, answer))
    if len(golds) == len(answers):
        return all(map(_same_value, golds, answers))
    if len(golds) + len(answers) != 3 or gold.unit in _CLOCK or answer.unit in _CLOCK:
        return False
    return _same_value(*(Single("/".join(f"({p.text})" for p in s)) for s in (golds, answers)))


def _spelling(single: Single) -> str:
    return (single.words or single.text.casefold()).replace(" ", "")


def _squeeze(text: str) -> str:
    return _SPACE.sub("", text)
