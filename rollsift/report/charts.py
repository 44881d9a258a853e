"""Inline SVG. Widths are in per cent, so labels keep their size on a phone."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rollsift.data.histogram import Histogram
from rollsift.report.markup import Content, Html, el, join, note, number, share

_TOP, _BASE, _HEIGHT = 20, 150, 172
_MOST_VALUES, _BARS = 40, 80
MOST_POINTS = 256  # of a trend; beyond it, a point stands for several steps
_LARGEST = 1e300  # so that differences stay finite

Ticks = Iterable[tuple[float, str]]


class Bar(NamedTuple):
    """One bar of a chart, and its tip."""

    left: float  # as a share of the width
    right: float
    value: float
    tip: str
    tone: str = "main"
    label: str = ""


class _Bin(NamedTuple):
    """A bar of a histogram, in the values' own units."""

    left: float
    right: float
    amount: float
    middle: float


def _x(place: float) -> str:
    return f"{100 * place:.2f}%"


def _step(span: float, most: int) -> float:
    """Returns a round step that cuts the span into no more than `most` parts."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(power * f for f in (1, 2, 2.5, 5, 10, 20) if span / (power * f) <= most * 1.0001)


def _round_values(low: float, high: float, most: int) -> list[float]:
    step = _step(high - low, most)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _brief(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / size:g}{suffix}"
    return f"{value + 0.0:g}"


def plot(
    title: str, bars: Sequence[Bar], ticks: Ticks, marks: Content = None, unit: str = "count"
) -> Html:
    """Returns a chart of bars. `unit` is that of their values: a count, a share or a number."""
    low, high = min(0, *(bar.value for bar in bars)), max(0, *(bar.value for bar in bars))
    if unit == "share" or high - low < 1e-300:
        high = 1
    levels = _round_values(low, high, 4 if unit == "share" else 5)

    def y(value: float) -> float:
        return round(_BASE - (value - low) / (high - low) * (_BASE - _TOP), 1)

    def parts() -> Iterator[Content]:
        for level in (v for v in levels if unit != "count" or v == int(v)):
            at = str(y(level))
            yield el("line.rule" if level else "line.axis", x1="0", x2="100%", y1=at, y2=at)
            yield el("text.y", f"{level:.0%}" if unit == "share" else _brief(level), x="-6", y=at)
        for bar in bars:
            height = max(abs(y(bar.value) - y(0)), 1.5 * (bar.value != 0 or unit != "count"))
            top = y(0) - height * (bar.value >= 0)
            box = {"x": _x(bar.left), "width": _x(bar.right - bar.left), "y": f"{top:.1f}"}
            yield el(f"rect.{bar.tone}", el("title", bar.tip), **box, height=f"{height:.1f}")
            if bar.label:
                yield el("text.v", bar.label, x=_x((bar.left + bar.right) / 2), y=f"{top - 5:.1f}")
        yield (el("text.x", label, x=_x(place), y=str(_BASE + 17)) for place, label in ticks)

    return el(
        "div.plot", el("svg", parts(), marks, height=str(_HEIGHT), role="img", aria_label=title)
    )


def columns(
    title: str, bars: Sequence[tuple[str, float, str]], unit: str, name_at: float = 0.5
) -> Html:
    """Returns bars side by side, each with its name, value and tip.

    `name_at` 0 names the left edges.
    """
    width, every = 1 / len(bars), -(-len(bars) // 7)
    gap, labelled = name_at * max(0.25, 1 - len(bars) / 6), unit == "share" and len(bars) <= 6
    placed = [
        Bar((n + gap) * width, (n + 1 - gap) * width, value, tip, label=share(value) * labelled)
        for n, (_, value, tip) in enumerate(bars)
    ]
    ticks = [((n + name_at) * width, bar[0]) for n, bar in enumerate(bars)][::every]
    return plot(title, placed, ticks, unit=unit)


def trend(
    title: str,
    points: Sequence[tuple[int, float]],
    unit: str,
    marked: Collection[int] = (),
    link: Callable[[int], str] | None = None,
    zoom: Callable[[int, int], str] | None = None,
) -> Html:
    """Returns a line through each step's value. `link` gives the address to which a step leads.

    Of too many steps, a point is the mean of several, with a bar from the lowest to the highest.
    `zoom` gives its address from its first and last step.
    """
    steps, values = [s for s, _ in points], [min(max(v, -_LARGEST), _LARGEST) for _, v in points]
    low, high = (0, 1) if unit == "share" else (min(values), max(values))
    low = 0 if 0 < low < high / 2 else low
    if high - low <= max(1e-9 * abs(high), 1e-290):
        low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
    span = max(1, steps[-1] - steps[0])
    every = -(-len(steps) // MOST_POINTS)
    runs = [(steps[at : at + every], values[at : at + every]) for at in range(0, len(steps), every)]

    def x(step: float) -> float:
        return 0.02 + 0.96 * (step - steps[0]) / span

    places, means = [x((own[0] + own[-1]) / 2) for own, _ in runs], [fmean(own) for _, own in runs]
    edges = [0, *((a + b) / 2 for a, b in pairwise(places)), 1]
    written: Callable[[float], str] = share if unit == "share" else number

    def y(value: float) -> str:
        return f"{_BASE - (value - low) / (high - low) * (_BASE - _TOP):.1f}"

    def parts() -> Iterator[Content]:
        for level in _round_values(low, high, 4):
            yield el("line.rule", x1="0", x2="100%", y1=y(level), y2=y(level))
            label = f"{level:.0%}" if unit == "share" else _brief(level)
            yield el("text.y", label, x="-6", y=y(level))
        for tick in _round_values(steps[0], steps[0] + span, min(6, span)):
            if tick % 1 == 0:
                yield el("text.x", f"{tick:.0f}", x=_x(x(tick)), y=str(_BASE + 17))
        for at, (_, own) in zip(map(_x, places), runs, strict=True):
            if min(own) < max(own):
                yield el("line.range", x1=at, x2=at, y1=y(min(own)), y2=y(max(own)))
        for (x1, v1), (x2, v2) in pairwise(zip(places, means, strict=True)):
            yield el("line.trend", x1=_x(x1), x2=_x(x2), y1=y(v1), y2=y(v2))
        for step, value in zip(steps, values, strict=True):
            if step in marked or len(steps) <= _MOST_VALUES:
                tone, radius = ("hard", "5") if step in marked else ("main", "3")
                yield el(f"circle.{tone}", cx=_x(x(step)), cy=y(value), r=radius)
        for (named, own), (left, right) in zip(runs, pairwise(edges), strict=True):
            tip, address = f"step {named[0]}: {written(own[0])}", link and link(named[0])
            if len(own) > 1:
                ends = (f"{written(v)} at {named[own.index(v)]}" for v in (min(own), max(own)))
                tip = f"steps {named[0]} to {named[-1]}: {written(fmean(own))}, "
                tip += f"from {' to '.join(ends)}"
                address = zoom(named[0], named[-1]) if zoom else address
            box = {"x": _x(left), "width": _x(right - left), "height": str(_BASE)}
            area = el("rect.area", el("title", tip), **box)
            yield el("a", area, href=address, tabindex="-1") if address else area

    return el("div.plot", el("svg", parts(), height=str(_HEIGHT), role="img", aria_label=title))


def pass_rates(tally: Mapping[tuple[int, int], int], size: int) -> Html:
    """Returns a bar for each number of passes out of `size`. The two ends hold only none, and all.

    `tally` counts the groups by their size and their passes.
    """
    values, counts = np.array([passed / of for of, passed in tally]), list(tally.values())
    passes = np.floor(values * size + 0.5).clip(values > 0, size - (values < 1)).astype(np.int64)
    width, bars = 1 / (size + 1), []
    for n, groups in enumerate(np.bincount(passes, counts, size + 1).tolist()):
        part, tone = share(groups, sum(counts)), {0: "hard", size: "easy"}.get(n, "main")
        tip = f"{n} in {size} pass: {groups:,.0f} groups, {part}"
        bars.append(Bar((n + 0.1) * width, (n + 0.9) * width, groups, tip, tone, part * (size < 6)))
    ticks = [((n + 0.5) * width, f"{n}/{size}") for n in range(0, size + 1, -(-size // 8))]
    return plot("Groups by their pass rate", bars, ticks)


def histogram(
    title: str,
    values: Histogram,
    noun: str,
    bounds: Sequence[tuple[float, bool]] = (),
) -> Html:
    """Returns a histogram with its bounds marked.

    Each is a limit, and whether it is the least to keep.
    """
    if not values.total:
        return note("There are no values.")
    low, high = _range(values, [limit for limit, _ in bounds])
    least = max((limit for limit, is_least in bounds if is_least), default=-math.inf)
    most = min((limit for limit, is_least in bounds if not is_least), default=math.inf)
    discrete = values.distinct(_MOST_VALUES)
    bins = _one_for_each(values, low, high) if discrete else _even(values, low, high, least, most)
    low, high = min(low, bins[0].left), max(high, bins[-1].right)

    def place(value: float) -> float:
        return (value - low) / (high - low)

    roomy = len(bins) <= 5 and place(bins[0].right) - place(bins[0].left) > 1 / 12
    bars = []
    for left, right, amount, middle in bins:
        tone = "main" if least <= middle <= most else "cut"
        where = f"{middle:g}: " if discrete else f"{left:g} to {right:g}: "
        part = share(amount, values.total)
        tip = f"{where}{'about ' * bool(values.dropped_bits)}{amount:,.0f} {noun}, {part}"
        bars.append(Bar(place(left), place(right), amount, tip, tone, part * roomy))
    ticks = [(place(x), _brief(x)) for x in _round_values(low, high, 6)]
    if roomy and discrete:
        ticks = [(place(bin.middle), number(bin.middle)) for bin in bins]
    marks = [_bound(place(x), x, is_least) for x, is_least in bounds if low <= x <= high]
    chart = plot(title, bars, ticks, marks)
    beyond = round(values.total - sum(bar.value for bar in bars))
    return join([chart, note(f"Too far out to draw: {beyond:,}.") if beyond else None])


def _one_for_each(values: Histogram, low: float, high: float) -> list[_Bin]:
    each = zip(
        values.ends()[0].clip(-_LARGEST, _LARGEST).tolist(), values.counts.tolist(), strict=True
    )
    inside = [(value, amount) for value, amount in each if low <= value <= high]
    gap = min((b - a for (a, _), (b, _) in pairwise(inside)), default=high - low)
    half = min(max(0.42 * gap, (high - low) / 160), (high - low) / 12)
    return [_Bin(value - half, value + half, amount, value) for value, amount in inside]


def _even(values: Histogram, low: float, high: float, least: float, most: float) -> list[_Bin]:
    """Returns bins of one width. The bounds lie on their edges, so that no bar is half kept."""
    step = _step(high - low, min(_BARS, 8 + 2 * math.isqrt(values.total)))
    within = [limit for limit in (least, most) if low <= limit <= high]
    if not values.dropped_bits and (values.ends()[0] % 1 == 0).all():
        step = float(math.ceil(step))  # else some bars would hold more whole numbers than others
    elif len(within) == 2 and most - least > step:
        step = (most - least) / round((most - least) / step)
    origin = within[0] if within else 0.0
    start = origin + math.floor((low - origin) / step) * step
    edges = start + np.arange(max(1, math.ceil((high - start) / step)) + 1) * step
    # A value on an edge belongs above it, but for the last edge and an upper bound.
    closed = (edges == edges[-1]) | (np.abs(edges - most) < step * 1e-6)
    counts = np.diff(values.below(edges + np.where(closed, step, -step) * 1e-9)).tolist()
    pairs = pairwise(edges.tolist())
    return [_Bin(a, b, amount, (a + b) / 2) for (a, b), amount in zip(pairs, counts, strict=True)]


def _range(values: Histogram, limits: Sequence[float]) -> tuple[float, float]:
    """Returns the axis's ends: with near bounds, and without far outliers."""
    low, high, first, last = (
        min(max(value, -_LARGEST), _LARGEST)
        for value in (values.min, values.max, values.quantile(0.005), values.quantile(0.995))
    )
    if last > first:
        low = first if first - low > last - first else low
        high = last if high - last > last - first else high
    if high - low <= max(1e-9 * abs(high), 1e-290):
        pad = max(1, abs(high) / 10)
        low, high = low - pad, high + pad
    near = [limit for limit in limits if low - 2 * (high - low) <= limit <= high + 2 * (high - low)]
    return min([low, *near]), max([high, *near])


def _bound(place: float, limit: float, is_least: bool) -> Content:
    side = ".end" if place > 0.85 or (is_least and place > 0.2) else ""
    return (
        el("line.bound", x1=_x(place), x2=_x(place), y1="2", y2=str(_BASE)),
        el(
            f"text.limit{side}",
            f"{'min' if is_least else 'max'} {limit:g}",
            x=_x(place),
            dx="-5" if side else "5",
            y="12",
        ),
    )


def strip(parts: Iterable[tuple[float, str, str]], whole: float) -> Html:
    """Returns one horizontal bar of several parts, each with its amount, tone and tip."""
    pieces = (
        el(f"i.{tone}", title=tip, style=f"width:{_x(amount / whole)}")
        for amount, tone, tip in parts
        if amount
    )
    return el("span.strip", pieces)


def legend(parts: Iterable[tuple[str, str]]) -> Html:
    return el("p.legend", (el("span", el(f"i.{tone}"), text) for tone, text in parts))
