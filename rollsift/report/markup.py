"""Builds HTML in which every string is text, unless this module made it.

A template engine would take longer to import and compile than a small run may spend on its page.
"""

import html
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode

from rollsift.report.excerpts import shorten

# Control characters, those that reorder text, and lone surrogates, which a file's name may hold.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_LONGEST_TEXT, _LONGEST_NAME = 2000, 80


class Html(str):
    """Markup that is safe as it stands."""


Content = Any  # Html, text, None for nothing, or an iterable of these


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return in_full(shorten(content, _LONGEST_TEXT))
    return Html("" if content is None else "".join(map(join, content)))


def in_full(text: str) -> Html:
    """Returns a text as markup, at its full length. `join` would shorten it."""
    return Html(html.escape(visible(text)))


def visible(text: str) -> str:
    """Returns a text with escapes in place of the characters that cannot be seen."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def el(tag: str, *content: Content, **attributes: str) -> Html:
    """Returns an element: `el("p.note", text)` is a p of the class note.

    Tags are never users' text.
    """
    tag, *classes = tag.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {name.replace("_", "-")}="{join(v)}"' for name, v in attributes.items())
    return Html(f"<{tag}{pairs}>{join(content)}</{tag}>")


def void(tag: str, **attributes: str) -> Html:
    """Returns an element that has no end tag."""
    return Html(el(tag, **attributes).removesuffix(f"</{tag}>"))


def viewer_link(content: Content, path: str, **parameters: Any) -> Html:
    """Returns a link to a page of the viewer.

    It is plain text until `with_addresses` gives it one.
    """
    return el("a", content, data_view=Html(f"{path}?{html.escape(urlencode(parameters))}"))


def group_link(content: Content, id: str) -> Html:
    return viewer_link(content, "group", id=id)


def with_addresses(page: str, address: Callable[..., Html]) -> Html:
    """Makes links of a page's `viewer_link`s. `address` takes a path and its parameters."""

    def linked(found: re.Match[str]) -> str:
        return f'<a href="{address(found[1], **dict(parse_qsl(html.unescape(found[2]))))}"'

    return Html(re.sub(r'<a data-view="(\w*)\?([^"]*)"', linked, page))


def name(text: str) -> str:
    return shorten(text, _LONGEST_NAME)


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return "none"
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:{sign}.4g}"


def size(bytes: int) -> str:
    scale = min(4, (len(str(bytes)) - 1) // 3)
    return f"{bytes / 1000**scale:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[scale]}"


def duration(seconds: float) -> str:
    if seconds >= 600:
        return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def share(part: float, whole: float = 1) -> str:
    """Returns a percentage. Rounding never turns some into none, or most into all."""
    value = 100 * part / whole if whole else 0
    if value in (0, 100):
        return f"{value:.0f}%"
    return "<0.1%" if value < 0.05 else ">99.9%" if value >= 99.95 else f"{value:.1f}%"


def note(*content: Content) -> Html:
    return el("p.note", content)


def card(title: Content, *content: Content, wide: bool = False) -> Html:
    return el("div.card.wide" if wide else "div.card", el("h3", title), content)


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """Returns a table that scrolls sideways.

    A head that ends in # is that of a column of numbers.
    """
    marks = [".n" if head.endswith("#") else "" for head in heads]

    def line(tag: str, cells: Iterable[Content]) -> Html:
        return el("tr", (el(tag + mark, cell) for mark, cell in zip(marks, cells, strict=True)))

    top = el("thead", line("th", (head.removesuffix("#") for head in heads)))
    return el("div.scroll", el("table", top, el("tbody", (line("td", row) for row in rows))))
