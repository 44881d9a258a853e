"""Rewrites the many spellings of an answer as one plain dialect of LaTeX."""

import re

from rollsift.rewards.maths import languages
from rollsift.rewards.maths.words import NUMBERS, SCALES, is_word, unit_of

_CHARACTERS = str.maketrans(
    {
        "\u2212": "-",
        "\u2013": "-",
        "\u00d7": r"\cdot ",
        "\u222a": r"\cup ",
        "·": r"\cdot ",
        "。": ".",
        "÷": "/",
        "π": r"\pi ",
        "∞": r"\infty ",
        "√": "sqrt",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "≈": r"\approx ",
        "∈": r"\in ",
        "∅": r"\emptyset ",
        "°": r"^\circ ",
        "、": ",",
        "…": r"\dots ",
        "∀": r"\forall ",
        "\u2032": "'",
        "\u2103": r"^\circ C",
        **{chr(code + 0xFEE0): chr(code) for code in range(ord("!"), ord("~"))},  # full-width
        **{chr(0x2460 + n): f",{n + 1}," for n in range(20)},  # in circles
        "½": r"\frac{1}{2}",
        "¼": r"\frac{1}{4}",
        "¾": r"\frac{3}{4}",
        "⟨": "(",
        "⟩": ")",
    }
)
_COMMANDS = {
    name: replacement
    for replacement, names in {
        "": "left right big Big bigg Bigg bigl bigr Bigl Bigr displaystyle textstyle rm bf boxed "
        "fbox mathbf boldsymbol underline",
        r"\dots": "ldots cdots",
        " ": "quad qquad",
        "(": "langle",
        ")": "rangle",
        "/": "div",
        "<": "lt",
        ">": "gt",
        r"\{": "lbrace",
        r"\}": "rbrace",
        r"\{\}": "emptyset varnothing",
        r"\frac": "dfrac tfrac cfrac",
        r"\binom": "dbinom tbinom",
        r"\text": "textbf textit textrm textnormal mathrm mbox",
        r"\cdot": "times",
        r"\le": "leq leqslant",
        r"\ge": "geq geqslant",
        r"\ne": "neq",
        r"^\circ": "degree",
    }.items()
    for name in names.split()
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻]++")
_SUBSCRIPTS = str.maketrans({chr(0x2080 + n): f"_{n}" for n in range(10)})
_TAG = re.compile(r"</?answer>|<eoa>|<(sup|sub)>([^<]*+)</\1>")
_ESCAPED_TWICE = re.compile(r"\\\\(?=[a-z]{2})")
_JOINER_IN_TEXT = re.compile(r"\\text ?\{([^{}\d]*?)\b(and|or)\b ?\}")
# It says of the letters what the question has said, and so has no number of its own.
_QUALIFIER = re.compile(
    r"(?<=[\w)\]}])[ ,(]*+(?:(?:\\text\{ ?\(?)?(?:for (?:all|any|some|every|each|an?)"
    r"|where ?\}? ?\w ?(?:\\text\{ ?)?(?:is an?y?|\\in))\b"
    r"|\\forall|(?<=[ ,(])[kn] ?\\in ?\\mathbb\{Z\})"
    r"(?:(?!\\lor|\b(?:odd|even|prime|not|except)\b)"
    r"(?:_\{[^{}]*+\}|_0|[^\d=<>,]|,(?! ,)(?![^,]*=)))*+(?=$|,| ?\\lor)"
)
_COMMAND = re.compile(r"\\([a-zA-Z]++|.)", re.DOTALL)
_FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|csc|log|ln|exp|pi"
_ARGUMENT = r"(\{(?:[^{}]|\{[^{}]*+\})*+\}|\\[a-zA-Z]++|\w)"

# Each rule runs only if its cue is in the text: most answers need none of them.
_RULES = [
    (cue, re.compile(pattern), replacement)
    for cue, pattern, replacement in [
        ("**", r"\*\*", "^"),
        ("10", r"(?<=\d) ?[xX] ?(?=10 ?\^)", r"\\cdot "),
        ("...", r"\.\.\.", r"\\dots "),
        (r"\text", rf"\\text\{{({_FUNCTIONS})\}}", r"\1 "),
        ("only", r"^(?:\\text\{only\}|only )| ?\\text\{only\}$", ""),
        ("<=", "<=", r"\\le "),
        (">=", ">=", r"\\ge "),
        ("!=", "(?<= )!=", r"\\ne "),
        (r"\not", r"\\not ?=", r"\\ne "),
        (
            "",
            r"(?<=\d)(?:(?<=1)st|(?<=2)nd|(?<=3)rd|th|\^\{(?:\\text\{)?(?:st|nd|rd|th)\}+)"
            r"(?=$| [A-Za-z]{3,}+$)",
            "",
        ),
        ("np.", r"\bnp\.", ""),
        ("", rf"(?<![a-zA-Z\\])({_FUNCTIONS})(?![a-zA-Z])", r"\\\1"),
        ("inf", r"(?:\\text\{ ?)(?i:infinity) ?\}|(?<![a-z\\])inf(?:inity)?\b", r"\\infty "),
        ("sqrt", r"\\?sqrt ?\(([^()]*+)\)", r"\\sqrt{\1}"),
        ("sqrt", r"\\?sqrt ?(\d++|[a-zA-Z])", r"\\sqrt{\1}"),
        (r"\frac", r"\\frac ?(\w)", r"\\frac{\1}"),
        (r"\frac", rf"\\frac ?{_ARGUMENT} ?(\w)", r"\\frac\1{\2}"),
        ("^", r"\^ ?(?:\{ ?\\circ ?\}|\\circ)", "°"),
        ("'", r"(\d++) ?° ?(\d++) ?'(?: ?(\d++) ?(?:''|\"))?", r"(\1+\2/60+0\3/3600)°"),
        ("^", r"\^ ?(-?\d++(?:\.\d++)?)", r"^{\1}"),
        ("_", r"_ ?(\d++|[a-zA-Z]|\\(?!text)[a-zA-Z]++)", r"_{\1}"),
        (".", r"(?<=\d)\.(?=[/)])", ""),
        ("/", r"(?<![\d./])(\d++) (\d++)/(\d++)(?![\d.])", r"\1\\frac{\2}{\3}"),
        (
            r"\frac",
            r"(?<![\d.])(\d++) ?(\\frac\{\d++\} ?\{\d++\})",
            r"(\1+\2)",
        ),
        ("or", r"(?:, ?)?(?:\\text\{ ?or ?\}|\bor\b)", r" \\lor "),
        ("and", r"(?:, ?)?(?:\\text\{ ?and ?\}|\band\b)", " , "),
    ]
]
_TEXT_GROUP = re.compile(r"\\text ?\{([^{}]*+)\}")
_DIGIT = re.compile(r"(?<!\^)(?<!\^-)\d")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}+(?:,\d{3})++(?!,?\d)")
_GROUPED_BY_SPACES = re.compile(r"-?[1-9]\d{0,2}+(?: \d{3})++(?=(?:\.\d++)?\D*+$)")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|, ?\\! ?|\\[, ])(?=\d{3}(?!\d))")

_LONGEST_QUALIFIED = 1000
_CURRENCY = re.compile(r"(-?) ?([¤€£¥₹]) ?")
_SIGN_UNIT = re.compile(r"(%|°|¢) ?([CF]?)$")
_TEXT_UNIT = re.compile(r"(?:\\text\{(?:[^{}\d,\\^]|\^\{-?\d\})*+\}|\^\{-?\d\}|\\cdot|[ /])++")
_WORD_UNIT = re.compile(r"((?:\\[a-zA-Z]++|[^a-zA-Z])*+)([a-zA-Z][a-zA-Z ./]*+)(\^\{\d\})?")
_BASE = re.compile(r"(\d[\dA-F.]*+)_\{(\d++)\}")
_SCALE = re.compile(rf"(?<=[\d)}}]) ?(?:\\text\{{ ?)?({'|'.join(SCALES)})\b")


def normalise(answer: str) -> str:
    """Drops what is only presentation. Degrees become `°`, `\\$` becomes `¤` and `or` `\\lor`."""
    text = _TAG.sub(_untag, answer) if "<" in answer else answer
    if not text.isascii():
        text = _SUPERSCRIPT.sub(lambda found: f"^{{{found[0].translate(_SUPERSCRIPTS)}}}", text)
        text = re.sub(r",[ ,]*,", ",", text.translate(_CHARACTERS).translate(_SUBSCRIPTS)).strip(
            ", "
        )
        text = languages.without_words(text) if languages.has_words(text) else text
    if "\\\\" in text and "\\begin" not in text:
        text = _ESCAPED_TWICE.sub(r"\\", text)
    text = _SPACED_THOUSANDS.sub("", text)
    text = _COMMAND.sub(_respell, text).replace("$", " ").replace("~", " ")
    text = " ".join(text.split()).removesuffix(".").rstrip(", ")
    if "\\text" in text:
        text = _JOINER_IN_TEXT.sub(_join_outside, text)
        text = _TEXT_GROUP.sub(_unwrap, text).strip()
    if grouped := _GROUPED_BY_SPACES.match(text):
        text = grouped[0].replace(" ", "") + text[grouped.end() :]
    for cue, pattern, replacement in _RULES:
        if cue in text:
            text = pattern.sub(replacement, text)
    if len(text) < _LONGEST_QUALIFIED and ("for" in text or "where" in text or r"\in" in text):
        text = re.sub(r", ,", ",", _QUALIFIER.sub("", text))
    # In `(12,102)` the comma separates; in `(1,000, 2)` the spaced one does.
    if "," in text and (", " in text or not any(opening in text for opening in ("(", "[", r"\{"))):
        text = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), text)
    return " ".join(text.split())


def spelling(text: str) -> str:
    """Returns a text that is the same for two ways to type one thing, whatever it means."""
    text = _COMMAND.sub(_respell, _TAG.sub(_untag, text).translate(_CHARACTERS)).replace(
        r"\text", ""
    )
    return re.sub(
        r"(?<!\d)\s++|\s++(?!\d)|[$~]|(?<!\d)\{|\}(?!\{?\d)", "", text.replace(r"\cdot", "*")
    ).rstrip(".")


def _untag(found: re.Match[str]) -> str:
    return f"{'^' if found[1] == 'sup' else '_'}{{{found[2]}}}" if found[1] else " "


def _join_outside(found: re.Match[str]) -> str:
    """Moves a joiner out of a unit's `\text`, as in `5 \text{ cats and } 9`."""
    return rf"\text{{{found[1]}}} {found[2]} " if found[1].strip(" ,") else found[0]


def _respell(match: re.Match[str]) -> str:
    name = match[1]
    if name in _COMMANDS:
        # The space keeps `\pi\mathbf r` from fusing into one command.
        return _COMMANDS[name] or " "
    if name in "()[],;: \n":
        return " "
    return {"!": "", "%": "%", "$": "¤"}.get(name, match[0])


def _unwrap(match: re.Match[str]) -> str:
    """Takes mathematics out of `\text`, and leaves words and units in it."""
    content = match[1].strip()
    if content.lower().removeprefix("final ").rstrip(":") == "answer":
        return " "
    if content in ("", "e", "i", "x", "y", "%") or _DIGIT.search(content):
        return f" {content} "
    if match.start() == 0 and "," in content:
        return ",".join(rf"\text{{{word.strip()}}}" for word in content.split(","))
    return rf"\text{{{content}}}"


def split_unit(text: str) -> tuple[str, str]:
    """Splits one normalised value from its unit, which is empty if there is none."""
    unit = ""
    if currency := _CURRENCY.match(text):
        text, unit = currency[1] + text[currency.end() :], currency[2].replace("¤", "dollar")
        unit = {"€": "euro", "£": "lb"}.get(unit, unit)
    if scale := _SCALE.search(text):
        rest = text[scale.end() :]
        rest = (r"\text{" + rest.lstrip() if "{" in scale[0] else rest).replace(r"\text{}", "")
        text = rf"({text[: scale.start()]})\cdot {SCALES[scale[1]]}{rest}"
    if base := _BASE.fullmatch(text):
        return base[1], f"base{base[2]}"
    text, named = _split_named_unit(text)
    if (sign := _SIGN_UNIT.search(text)) and text.count(sign[1]) == 1 and not _is_angle(text):
        unit = {"%": "%", "°": "degree", "¢": "cent"}[sign[1]]
        return text[: sign.start()].strip(), f"{unit} {sign[2].lower() or named}".strip()
    return NUMBERS.get(text.lower(), text), unit or named


def _is_angle(text: str) -> bool:
    return any(function in text for function in (r"\sin", r"\cos", r"\tan", r"\cot", r"\sec"))


def _split_named_unit(text: str) -> tuple[str, str]:
    start = text.find(r"\text")
    if start > 0 and _TEXT_UNIT.fullmatch(text, start):
        value, phrase = text[:start], text[start:].replace(r"\text", " ").replace(r"\cdot", " ")
    elif (words := _WORD_UNIT.fullmatch(text)) and words[1]:
        value, phrase = words[1], words[2] + (words[3] or "")
        first = words[2].replace(".", "").replace("/", " ").split()[0]
        if not is_word(first) and words[2].rstrip() != "m/s":
            return text, ""
    else:
        return text, ""
    unit = unit_of(phrase)
    return (value.strip(), unit) if unit and value.strip() not in "-+(" else (text, "")
