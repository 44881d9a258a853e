"""What the viewer's pages share: the header, the addresses and the search box."""

from collections.abc import Iterator, Mapping
from math import isfinite
from typing import Any
from urllib.parse import urlencode

from rollsift.errors import UserError
from rollsift.report.markup import Content, Html, el, in_full, name, void
from rollsift.viewer.media import has_media
from rollsift.viewer.run import Run
from rollsift.viewer.style import STYLE

Asked = Mapping[str, str]  # the parameters of an address
ON_A_PAGE = 50  # lines of a list


class Elsewhere(Exception):
    """Raised by a page to send the browser to another, whose `address` is as in a link."""

    def __init__(self, address: Html) -> None:
        self.address = address


class Layout:
    """The frame of a page, its links and its form.

    Every address holds the token, and is relative, so that a proxy may put a prefix before it.
    `folder` is where the run's own pages are, if this draws a part of a page that is elsewhere.
    """

    def __init__(self, run: Run, token: str, title: str, folder: str = "") -> None:
        self._run, self._token, self._title, self._folder = run, token, title, folder

    def _places(self) -> Iterator[tuple[str, str]]:
        """Yields the text and the path of each link in the header."""
        run = self._run
        places = (
            ("Trends", "", run.trends),
            ("Prompts by step", "grid", run.trends and has_media(run.manifest)),
            ("Groups", "groups", run.has_groups),
            ("Responses", "responses", run.has_groups),
            ("Rows in no group" if run.has_groups else "Prompts", "rows", True),
            ("Report", "report", run.manifest.get("report")),
        )
        return ((text, path) for text, path, has in places if has)

    def _page(self, title: str, *content: Content) -> Html:
        links = (el("a", text, href=self._link(path)) for text, path in self._places())
        home = el("a", "rollsift ", el("span", name(self._title)), href=self._link(""))
        head = (
            void("meta", charset="utf-8"),
            void("meta", name="viewport", content="width=device-width, initial-scale=1"),
            void("link", rel="icon", href="data:,"),
            el("title", f"{title} · rollsift"),
            el("style", Html(STYLE)),
        )
        body = el("main", el("header", el("h1", home), el("nav", links)), el("h2", title), content)
        return Html(f"<!doctype html>{el('html', el('head', head), el('body', body), lang='en')}")

    def _link(self, path: str, /, **parameters: Any) -> Html:
        given = {key: value for key, value in parameters.items() if value != ""}
        return in_full(f"./{self._folder}{path}?{urlencode(given | {'token': self._token})}")

    def _more(self, path: str, asked: Asked, has_more: bool) -> Content:
        page = page_number(asked) + 1
        ways = (("Previous", page - 1, page > 1), ("Next", page + 1, has_more))
        links = (
            el("a", t, href=self._link(path, **{**asked, "page": n})) for t, n, has in ways if has
        )
        return el("nav", links, aria_label="Pages")

    def _form(
        self, path: str, asked: Asked, *fields: Content, label: str = "Words of a prompt, or an id"
    ) -> Html:
        search = void("input", type="search", name="q", value=in_full(asked.get("q", "")))
        return el(
            "form",
            el("label.search", label, search),
            fields,
            void("input", type="hidden", name="token", value=self._token),
            el("button", "Show"),
            action=f"./{path}",
            autocomplete="off",  # or after Back it would show what was asked of the next page
        )


def choice_field(asked: Asked, key: str, label: str, options: list[str]) -> Html:
    """Returns a form's list to choose from. An empty option stands for any."""
    if (chosen := asked.get(key, "")) and chosen not in options:
        options = [*options, chosen]
    listed = (
        el(
            "option",
            name(each) or "any",
            value=in_full(each),
            **{"selected": ""} if each == chosen else {},
        )
        for each in options
    )
    return el("label", label, el("select", listed, name=key))


def bounds_field(asked: Asked, key: str, label: str) -> Html:
    """Returns a form's two numbers, KEY_min and KEY_max."""

    def bound(end: str) -> Html:
        about = {"name": f"{key}_{end}", "aria_label": f"{label}, {end}"}
        value = asked.get(about["name"], "")
        return void("input", type="number", step="any", placeholder=end, value=value, **about)

    return el("fieldset", el("legend", label), bound("min"), " ", bound("max"))


def number_in(asked: Asked, key: str) -> float:
    try:
        if isfinite(value := float(asked.get(key, ""))):
            return value
    except ValueError:
        pass
    raise UserError(f"{key} takes a number, not {name(asked.get(key, ''))!r}")


def page_number(asked: Asked) -> int:
    """Returns the page that was asked for, from 0. An address counts from 1."""
    return int(min(max(number_in(asked, "page"), 1), 1e9)) - 1 if asked.get("page") else 0
