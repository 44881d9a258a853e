"""Renders a model's Markdown, formulas and code. Its HTML, links and images stay text."""

import re
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

from rollsift.report.markup import Html, el, in_full, join, visible
from rollsift.viewer.formulas import Formula, draw, split_formulas

_SECONDS = 1.0  # of CPU time for one page
_LONGEST, _SHORT, _MOST_CELLS = 100_000, 3000, 20_000
_LONGEST_CODE, _LONGEST_LINE = 10_000, 500  # a lexer's patterns may backtrack
_MARKDOWN = MarkdownIt("zero", {"maxNesting": 12}).enable(
    [
        *("backticks", "blockquote", "emphasis", "escape", "fence"),
        *("heading", "hr", "list", "newline", "table"),
    ]
)
# What Markdown would swallow: the signs of 2*3*4 and __init__, and GSM8K's mark of an answer.
_LITERAL = re.compile(
    r"(?<=[A-Za-z\d)\]%])\*\*?(?=[A-Za-z\d($]|[.-]\d)|(?<!\\)_++"
    r"|(?m:^####(?= *+[-$]?[\d,.]++ *+$))|\\[{}()\[\]\\]|[\ue000\ue001]"
)
_HELD = re.compile("\ue000(\\d+)\ue001")  # stands for a piece that Markdown is not to read
_BARE_CODE = re.compile(r"\A\n* {4}\S|^(?:def|class) \w[^\n]*+(?<=:)\n[ \t]", re.MULTILINE)
_NO_LETTER = re.compile(r"[\W_]+")
_LANGUAGES = {
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("bash", "sh", "shell"), "bash"),
    **dict.fromkeys(("javascript", "js", "typescript", "ts"), "typescript"),
    **dict.fromkeys(("c", "cpp", "c++"), "cpp"),
    **{name: name for name in ("json", "java", "go", "rust", "sql")},
}
_COLOURED = (
    *((Comment, "comment"), (String, "string"), (Number, "number"), (Keyword, "keyword")),
    *((Name.Function, "name"), (Name.Class, "name"), (Name.Tag, "name")),
)


class Renderer:
    """Renders the texts of one page, in one thread. When its time is spent, the rest stay plain."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + _SECONDS

    def markdown(self, text: str) -> Html:
        if "```" not in text and _BARE_CODE.search(text):
            return self.code(text, "python")
        cells = text.count("\n") * max(line.count("|") for line in text.split("\n"))
        if len(text) > _LONGEST or cells > _MOST_CELLS or not self._has_time(text):
            return plain(text)
        held: list[str | Formula] = []

        def hold(piece: str | Formula) -> str:
            held.append(piece)
            return f"\ue000{len(held) - 1}\ue001"

        source = "".join(
            _LITERAL.sub(lambda found: hold(found[0]), part)
            if isinstance(part, str)
            else hold(part)
            for part in split_formulas(visible(text))
        )
        tokens = list(_flat(_MARKDOWN.parse(source)))
        # Markdown drops a table's surplus cells, and what is nested too deeply.
        shown = "".join(token.info + token.content for token in tokens)
        if _NO_LETTER.sub("", shown) != _NO_LETTER.sub("", source):
            return plain(text)
        return el("div.prose", Html("".join(self._html(token, held) for token in tokens)))

    def code(self, text: str, language: str = "") -> Html:
        """Returns a block of code, coloured if its language is a common one."""
        lexer, marked = _lexer(_LANGUAGES.get(language.lower())), in_full(text)
        is_small = len(text) <= _LONGEST_CODE and max(map(len, text.split("\n"))) <= _LONGEST_LINE
        if lexer and is_small and self._has_time(text):
            marked = join(self._coloured(text, lexer))
        return el("pre", el("code", marked), dir="ltr")

    def _has_time(self, text: str) -> bool:
        """Returns whether there is time left to render a text.

        Short texts get a second allowance, so that long thoughts leave time for the answers.
        """
        return time.thread_time() < self._deadline + _SECONDS * (len(text) < _SHORT)

    def _coloured(self, text: str, lexer: Lexer) -> Iterator[Html]:
        done = 0
        for at, kind, piece in lexer.get_tokens_unprocessed(text):
            if not self._has_time(text):
                break
            colour = next((colour for family, colour in _COLOURED if kind in family), None)
            if colour and at >= done and text.startswith(piece, at):
                yield in_full(text[done:at])
                yield el(f"span.{colour}", in_full(piece))
                done = at + len(piece)
        yield in_full(text[done:])

    def _html(self, token: Token, held: list[str | Formula]) -> str:
        """Returns a token's HTML, with only the parser's own tags and none of its attributes."""

        def restored(text: str) -> str:
            pieces = _restore(text, held)
            return "".join(piece if isinstance(piece, str) else piece.written for piece in pieces)

        if token.type == "text":
            pieces = _restore(token.content, held)
            return "".join(in_full(p) if isinstance(p, str) else draw(p) for p in pieces)
        if token.type == "fence":
            label = restored(token.info).strip()
            code = self.code(restored(token.content).removesuffix("\n"), label)
            return el("div.fence", el("small", in_full(label)) if label else None, code)
        if token.type == "code_inline":
            return el("code", in_full(restored(token.content)), dir="ltr")
        if token.hidden or not token.nesting:
            return f"<{token.tag}>" if token.tag in ("br", "hr") else ""
        tag = "h5" if token.type.startswith("heading") else token.tag  # below the page's own
        if token.nesting < 0:
            return f"</{tag}>"
        if tag == "li" and token.info:  # the number that was written, not the next one
            return f'<li value="{int(token.info)}">'
        return f'<{tag} dir="auto">' if tag in ("p", "h5", "ul", "ol", "table") else f"<{tag}>"


_OF_THIS_PAGE: ContextVar[Renderer] = ContextVar("renderer")


def page_renderer() -> Renderer:
    """Returns the renderer of the page being drawn. `asyncio.to_thread` gives each its context."""
    _OF_THIS_PAGE.set(renderer := _OF_THIS_PAGE.get(Renderer()))
    return renderer


def plain(text: str) -> Html:
    """Returns a text exactly as it was written."""
    return el("div.text", in_full(text) or el("em", "empty"))


def _flat(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        yield from (token.children or ()) if token.type == "inline" else [token]


def _restore(text: str, held: list[str | Formula]) -> Iterator[str | Formula]:
    for at, piece in enumerate(_HELD.split(text)):
        yield held[int(piece)] if at % 2 else piece


@cache
def _lexer(language: str | None) -> Lexer | None:
    return get_lexer_by_name(language) if language else None
