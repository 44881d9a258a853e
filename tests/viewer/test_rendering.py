"""Markdown, formulas and code, as the viewer renders them."""

import html
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.viewer.rendering import Renderer


def render(text):
    return Renderer().markdown(text)


def words(page):
    return html.unescape(re.sub("<[^>]*>", "", page))


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("**a** and *b*", "<strong>a</strong> and <em>b</em>"),
        ("答案是**42**。", "<strong>42</strong>"),
        ("## Step 1", '<h5 dir="auto">Step 1</h5>'),
        ("3. a\n7. b", '<li value="3">a</li><li value="7">b</li>'),
        ("a|b\n-|-\n$|x|$|2", "<td>2</td>"),
        ("```python\nreturn '$a$'\n```", '<span class="string">$a$</span>'),
        ("def f(x):\n    return x", '    <span class="keyword">return</span>'),
        (r"$\frac12$", "<math><mfrac>"),
        (r"\(a_1 * b_2 * c\)", "<msub>"),
        ("\\[\na\n- b\n\n= c\n\\]", '<math display="block">'),
        (r"$$a \\ b$$", "<mtable"),
        (r"\begin{align} a &= b \end{align}", "<mtable"),
        (r"So \boxed{\frac{1}{2}}", "<menclose"),
        (r"$50% + 7$", "<mn>7</mn>"),
        (r"It costs $5, and so $x^2$ more", "costs $5, and so <span"),
    ],
)
def test_what_models_write_is_rendered(text, part):
    assert part in render(text)


@pytest.mark.parametrize(
    "text",
    [
        *("2*3*4 and a**2 + b**2", "__init__ and _x_", "#### 21", "$5 or $6", "&lt; &#65;"),
        *("30%*$40 = $<<30*.01*40=12>>12 and 3*$4=$<<3*4=12>>12", "\ue0000\ue001"),
        *("[a](http://b.example) ![c](d.png) <http://e.example>", "[a]: hidden", "<!-- a -->"),
        *("a|b\n-|-\n1|2|surplus", ">" * 30 + " deep", r"\(a", r"$\frac{1$", r"$\nosuch x$"),
        *(r"$\href{b}{c}$", r"$\color{white} a$", r"$\phantom{the answer}$", r"$\eqref{a}$"),
        r"$\def\a#1{#1#1}\a{\a{x}}$",
        pytest.param("$" + "x+" * 3000 + "1$", id="a huge formula"),
        pytest.param("$" + r"\sqrt" * 700 + " x$", id="a deep formula"),
        pytest.param("*a* " * 30_000, id="a huge text"),
        pytest.param("a|" * 200 + "\n" + "-|" * 200 + "\n1" * 200, id="a huge table"),
    ],
)
def test_what_would_be_lost_or_cannot_be_drawn_stays_as_written(text):
    assert words(page := render(text)) == text
    assert "<math" not in page


@pytest.mark.parametrize("opening", ["\\(", "\\[", "$a ", r"\begin{cases}", r"\boxed{"])
def test_openings_without_end_stay_text(opening):
    assert words(render(opening * 5000)).count(opening.strip()) == 5000


def test_when_a_pages_time_is_spent_the_rest_is_plain(monkeypatch):
    monkeypatch.setattr("rollsift.viewer.rendering._SECONDS", 0)
    assert render("**a** $x$") == '<div class="text">**a** $x$</div>'


class _Checked(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("a", "img", "script", "style", "b"), tag
        assert not {"href", "src", "id", "onload"} & dict(attributes).keys()
        assert "url" not in (dict(attributes).get("style") or "")


_PIECES = [
    *("<script>", "<b onload=x>", '">', "'", "[a](b)", "![a](b)", "<a:b>", "url(a)", "\n", " "),
    *("$", "$$", "\\(", "\\)", "```", "`", "**", "|", "1. ", "> ", "{", "}", "\x00", "\ue000"),
    *(r"\text{", r"\operatorname{", r"\color{", r"\hspace{", r"\label{", r"\tag{", "python\n"),
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join), st.sampled_from(["", "$$"]))
def test_no_text_adds_markup(text, delimiter):
    _Checked().feed(render(delimiter + text + delimiter))
