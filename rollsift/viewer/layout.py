"""What the viewer's pages share: the style, the header, the addresses and the search box."""

from collections.abc import Mapping
from math import isfinite
from typing import Any
from urllib.parse import urlencode

from rollsift.errors import UserError
from rollsift.report.markup import Content, Html, el, in_full, name, void
from rollsift.report.style import STYLE
from rollsift.viewer.run import Run

Asked = Mapping[str, str]  # the parameters of an address
_STYLE = """
a{color:var(--main)}
h1 a{color:inherit;text-decoration:none}
:focus-visible{outline:2px solid var(--main);outline-offset:2px}
form{display:flex;flex-wrap:wrap;gap:8px 14px;align-items:end;margin-bottom:12px}
label,legend{display:block;font-size:12px;color:var(--dim);padding:0;max-width:100%}
fieldset{border:0;margin:0;padding:0;min-width:0}
input,select,button{font:inherit;font-size:14px;padding:5px 8px;color:var(--ink);max-width:100%;
background:var(--card);border:1px solid var(--cut);border-radius:6px}
label>*{display:block;width:100%}
input[type=number]{width:5.5em}
.search{flex:1 1 100%}
button{background:var(--main);color:var(--page);border:0;padding:6px 16px;cursor:pointer}
.text{display:block;max-height:36em;margin-bottom:6px}
.asked .text{display:flex;max-height:14em} /* and so opens at its end, where the question is */
.rollouts{display:grid;gap:12px;margin-top:12px;align-items:start;
grid-template-columns:repeat(auto-fill,minmax(min(100%,var(--least,420px)),1fr))}
.rollouts:has(img,video){--least:250px}
.kept{border-top:3px solid var(--easy)}
:target{outline:2px solid var(--hard)}
video{display:block;max-width:100%}
img,video{min-width:60%;margin-bottom:6px}
td:has(a){min-width:9em}
.steps td:has(a){min-width:3em}
main>.card,.warning+*{margin-top:12px}
.plot+nav{margin-top:8px}
h2{margin-top:8px}
"""


class Layout:
    """The frame of a page, its links and its form. Every address holds the token."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        self._run, self._token, self._title = run, token, title

    def _page(self, title: str, *content: Content) -> Html:
        run = self._run
        places = (
            ("Trends", "", run.trends),
            ("Groups", "groups", run.has_groups),
            ("Rows in no group" if run.has_groups else "Prompts", "rows", True),
            ("Report", "report", run.manifest.get("report")),
        )
        links = (el("a", text, href=self._link(path)) for text, path, has in places if has)
        home = el("a", "rollsift ", el("span", name(self._title)), href=self._link(""))
        head = (
            void("meta", charset="utf-8"),
            void("meta", name="viewport", content="width=device-width, initial-scale=1"),
            void("link", rel="icon", href="data:,"),
            el("title", f"{title} · rollsift"),
            el("style", Html(STYLE + _STYLE)),
        )
        body = el("main", el("header", el("h1", home), el("nav", links)), el("h2", title), content)
        return Html(f"<!doctype html>{el('html', el('head', head), el('body', body), lang='en')}")

    def _link(self, path: str, /, **parameters: Any) -> Html:
        given = {key: value for key, value in parameters.items() if value != ""}
        return in_full(f"/{path}?{urlencode(given | {'token': self._token})}")

    def _more(self, path: str, asked: Asked, has_more: bool) -> Content:
        page = page_number(asked) + 1
        ways = (("Previous", page - 1, page > 1), ("Next", page + 1, has_more))
        links = (
            el("a", t, href=self._link(path, **{**asked, "page": n})) for t, n, has in ways if has
        )
        return el("nav", links, aria_label="Pages")

    def _form(self, path: str, asked: Asked, *fields: Content) -> Html:
        search = void("input", type="search", name="q", value=in_full(asked.get("q", "")))
        return el(
            "form",
            el("label.search", "Words of a prompt, or an id", search),
            fields,
            void("input", type="hidden", name="token", value=self._token),
            el("button", "Show"),
            action=f"/{path}",
        )


def number_in(asked: Asked, key: str) -> float:
    try:
        if isfinite(value := float(asked[key])):
            return value
    except ValueError:
        pass
    raise UserError(f"{key} takes a number, not {name(asked[key])!r}")


def page_number(asked: Asked) -> int:
    """The page that was asked for, from 0. An address counts from 1."""
    return int(min(max(number_in(asked, "page"), 1), 1e9)) - 1 if asked.get("page") else 0
