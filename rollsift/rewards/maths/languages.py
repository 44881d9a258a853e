"""Answers in Chinese and other languages: the words around a value."""

import re

CONCLUDING = "所以|因此|综上|总之|故|Итак|Значит|Следовательно"
_LETTER = (
    r"[\u0400-\u04ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"  # no Greek, which is mathematics
)
_HAS_WORDS = re.compile(_LETTER)
_WORDS = rf"(?:{_LETTER}|(?<={_LETTER}) (?={_LETTER}))++"
# With one of these, the value in a sentence is not what the sentence says.
_DOUBT = re.compile(
    r"[不无没非负倍半约?]|[大小多少]于|至[少多]|以[上下]|可能|如果|分之|\b(?:не|более|менее|тыс|млн|миллион)"
)
_JOINERS = [
    (re.compile(r"或者?|\bили\b"), " or "),
    (re.compile(r"(?<=[\d$)}]) ?(?:[和与]|\bи\b)"), " , "),
]
_SUBJECT = re.compile(r"(?:(?! or )[^,;])*(?:[为是]|等于):?")
_LEADING, _TRAILING = (
    re.compile(rf"\s*+{_WORDS}[ ,:]*+"),
    re.compile(rf"(?:\\text\{{ ?)?({_WORDS})(?(1) ?)\}}?(?=[\s.$]*+(?:$|,|;| or ))"),
)
_SCALES = {"万": r"\cdot 10000 ", "亿": r"\cdot 100000000 "}
_UNITS = {
    **{"米": "m", "厘米": "cm", "毫米": "mm", "分米": "dm", "千米": "km", "公里": "km"},
    **{"克": "g", "千克": "kg", "公斤": "kg", "吨": "tonne", "升": "L", "毫升": "mL"},
    **{
        "秒": "s",
        "分钟": "min",
        "小时": "h",
        "天": "days",
        "度": "degrees",
        "元": "yuan",
        "角": "jiao",
    },
    **{"м": "m", "см": "cm", "мм": "mm", "км": "km", "\u0433": "g", "кг": "kg"},
}


def has_words(text: str) -> bool:
    return not text.isascii() and bool(_HAS_WORDS.search(text))


def without_words(text: str) -> str:
    """Leaves the value of `最大值为 3 米`, with its unit in English. Words alone stay."""
    if _DOUBT.search(text) or not re.search(r"[\da-zA-Z]", text.replace("\\text", "")):
        return text
    for pattern, joiner in _JOINERS:
        text = pattern.sub(joiner, text)
    for pattern in (_SUBJECT, _LEADING):
        if (lead := pattern.match(text)) and text[lead.end() :].strip(" .$"):
            text = text[lead.end() :]
    return _TRAILING.sub(_as_unit, text)


def _as_unit(found: re.Match[str]) -> str:
    words = found[1]
    closing = "}" * (found[0].endswith("}") and not found[0].startswith("\\"))
    scale = _SCALES.get(words[0], "")
    words = words[bool(scale) :]
    power = {"平方": "^{2}", "立方": "^{3}"}.get(words[:2], "")
    if unit := _UNITS.get(words[2 * bool(power) :]):
        return rf"{scale}\text{{ {unit}}}{power}{closing}"
    return found[0] if words[:1] in tuple("十百千万") else scale + closing
