"""Finds a response's final words: what follows its reasoning, less tools and end tokens.

Every grader, the judge and the viewer read a response through this module. A thought is passed
over by a search from the end, so its length costs nothing.
"""

import re
from itertools import groupby
from typing import NamedTuple


class Thought(NamedTuple):
    """The texts between which a family of models reasons."""

    opening: str
    closing: str


THINK = Thought("<think>", "</think>")  # DeepSeek, Qwen, GLM, Nemotron and most others
THOUGHTS = (
    THINK,
    Thought("<|channel|>analysis<|message|>", "<|channel|>final"),  # gpt-oss
    Thought("<|channel|>commentary", "<|channel|>final"),  # its calls of tools
    Thought("<|channel>thought", "<channel|>"),  # Gemma 4
    Thought("[THINK]", "[/THINK]"),  # Magistral, Ministral
    Thought("<seed:think>", "</seed:think>"),  # Seed-OSS
    Thought("<mm:think>", "</mm:think>"),  # MiniMax M3
    Thought("◁think▷", "◁/think▷"),  # Kimi-VL, Kimi-Dev
    Thought("<|START_THINKING|>", "<|END_THINKING|>"),  # Command A
    Thought("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    Thought("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker, Sky-T1
    Thought("<thought>", "</thought>"),  # EXAONE Deep
    Thought("<thinking>", "</thinking>"),
)
# gpt-oss, decoded without its special tokens. These are words, so the first must open the text.
_BARE_ANALYSIS = re.compile(r"(?:assistant)?(?:analysis(?=[\w$\\\"(])|commentary to=)")
_BARE_STARTS, _BARE_FINAL = ("analysis", "assistant", "commentary"), "assistantfinal"

OPENINGS = tuple(thought.opening for thought in THOUGHTS)
_CLOSINGS = {thought.closing for thought in THOUGHTS}
_TOOL_NAMES = "tool_response|tool_result|tool_call|information|interpreter"
_TOOL, _OUTPUT = f"<({_TOOL_NAMES})>", "```output\n"
# What a tool was asked and said, in a dump that holds the whole trajectory as one text.
_TOOLS = re.compile(rf"(?s){_TOOL}.*?(?:</\1>|\Z)|{_OUTPUT}.*?(?:```|\Z)")
_TAGS = sorted({*OPENINGS, *_CLOSINGS, *(f"<{n}>" for n in _TOOL_NAMES.split("|"))})
_ALIKE = [list(tags) for _, tags in groupby(_TAGS, lambda tag: tag[0])]
# A pattern with one first character is searched for far faster than one with several, and a single
# character faster still. So each pattern comes with the characters that all of its tags have.
_SEARCHES = [
    (set(tags[0]).intersection(*tags), re.compile("|".join(map(re.escape, tags))))
    for tags in _ALIKE
]
# For RE2, whose \s is narrower than Python's.
MAY_BE_BARE = rf"^[^!-~]*(?:<\|start\|>)?(?:{'|'.join(_BARE_STARTS)})"
# One of these matches every text in which there is reasoning or a tool.
TAG_PATTERNS = (*(pattern.pattern for _, pattern in _SEARCHES), _OUTPUT, MAY_BE_BARE)
_END_OF_A_TOOL = re.compile(f"</(?:{_TOOL_NAMES})>")
_SPACE = re.compile(r"\s*+(?:<\|start\|>assistant)?")
_HEADER = re.compile(
    r"(?: ?<\|constrain\|>\w*+)?<\|message\|>"
    r"|\s*+<\|(?:begin_of_solution|START_RESPONSE|START_TEXT)\|>"
)
# Unless one of these follows a closing, the reasoning ends there, and no tool's block spans it.
NOT_THE_END = (
    *TAG_PATTERNS,
    *(_END_OF_A_TOOL.pattern, "`", r"<\|(?:constrain|message|begin_of_solution|START_)"),
)
_END_TOKEN = re.compile(
    r"(?:<[|\uff5c][\w\u2581]{3,30}[|\uff5c]>|<(?:/s|eos|eoa|pad|end_of_turn|turn\||seed:eos)>"
    r"|<end_of_utterance>|<SPECIAL_12>|\[(?:\|endofturn\||EOS|PAD)\]|\[e~\[)\Z"
)
_COURTESIES = (
    *(f"{hope} (?:this|that|it|you)" for hope in ("I hope", "We hope", "Hope")),
    *("Let me know", "Feel free", "Don't hesitate", "Just let me know", "Glad (?:to|I could)"),
    *("Please (?:let me know|feel free|don't hesitate)", r"Happy (?:\w+ing|to help)", "Good luck"),
    *("If (?:you(?: have| need| want| would like|'d like)|anything is)", "Thanks? (?:you|for)"),
    *("Do you (?:have|need|want)", "Would you like", "Is there anything"),
    *("Does (?:this|that) (?:help|make sense)", "Have a (?:nice|good|great)", r"希望\w*帮\w*"),
)
# It offers no other answer, and follows a sentence that has ended.
_OFFER = r"\b(?:[A-H]|instead|[Oo]r,? (?:maybe|perhaps|possibly))\b|[\d\\:]"
_COURTESY = re.compile(rf"(?s)(?:{'|'.join(_COURTESIES)})\b(?!.*(?:{_OFFER}))")
_ENDED = re.compile(r"(?<=[^\s:])(?:(?<=[.!*$)\]}])\s++| *+\n\s*+)\Z")
_LONGEST_TOKEN, _LONGEST_COURTESY, _LONG_ANSWER = 40, 240, 8000
_BOX, _BOX_WITHIN = ("<|begin_of_box|>", "<|end_of_box|>"), 1000  # around GLM-V's answer
_AN_OPTION = re.compile(r"\(?[A-J][.):] [^\n]*")  # which is an answer, though the prompt lists it
_LEAST_QUESTION = 4  # words. Fewer may be an answer too


def opened_by(question: str | None) -> Thought | None:
    """Returns the thought that a prompt's chat template opened, in which the response begins."""
    ending = question.rstrip() if question else ""
    if not ending.endswith(OPENINGS):
        return None
    return next(thought for thought in THOUGHTS if ending.endswith(thought.opening))


def reasoning_end(response: str, question: str | None = None) -> int:
    """Returns where the leading reasoning ends: 0 if there is none, the length if it is cut off."""
    return _split(response, question).start


def without_reasoning(response: str) -> str:
    """Returns a shorter response that has the same final words, whatever its prompt."""
    start, is_closed, _ = _split(response, None)
    if not start or _has_tools(response, start) or _HEADER.match(response, start):
        return response
    return THINK.closing + response[start:] if is_closed else THINK.opening


def own_words(response: str, question: str | None = None) -> str:
    """Returns what the policy says after its reasoning, less its tools and a copy of the prompt."""
    start, _, tags = _split(response, question)
    if _has_tools(response, start) if start or tags else _has_output(response, 0):
        response = _TOOLS.sub("\n", response)  # whose output may even hold the end of a thought
        start, _, tags = _split(response, question)
    text = response[start : tags[0][0] if tags else None]
    if _BOX[0] in text[-_BOX_WITHIN:]:
        text = text.replace(_BOX[0], "<answer>").replace(_BOX[1], "</answer>")
    text = without_end_tokens(text)
    return _without_a_copy(text, question) if question else text


def final_words(response: str, question: str | None = None) -> str:
    """Returns the words that may hold the answer: the policy's own, less a closing courtesy."""
    text = own_words(response, question)
    for courtesy in _COURTESY.finditer(text, max(0, len(text) - _LONGEST_COURTESY)):
        if ended := _ENDED.search(
            text, max(0, courtesy.start() - _LONGEST_TOKEN), courtesy.start()
        ):
            return text[: ended.start()]
    return text


class _Split(NamedTuple):
    """How a response divides into reasoning and what follows."""

    start: int  # of what follows
    is_closed: bool  # some thought has ended
    tags: list[tuple[int, str]]  # that open a later thought or a tool's block, with their places


def _split(response: str, question: str | None) -> _Split:
    is_plain = "<" not in response and "[" not in response and "◁" not in response
    if is_plain and not response.lstrip().startswith(_BARE_STARTS):
        return _Split(len(response) if opened_by(question) else 0, False, [])
    # Where the response's own format is known, nothing before its last closing is read.
    head = _end_of(_SPACE, response, 0)
    is_bare = response.startswith(_BARE_STARTS, head)
    closing = _BARE_FINAL if is_bare else THINK.closing
    if response.startswith(OPENINGS, head):
        closing = next(t.closing for t in THOUGHTS if response.startswith(t.opening, head))
    is_known = is_bare or response.startswith(OPENINGS, head)
    at = response.rfind(closing, 0 if is_known else -_LONG_ANSWER)  # `tags` has any earlier one
    start = at + len(closing) if at >= 0 else 0
    rest = response[start:]
    tags = sorted(
        (start + tag.start(), tag[0])
        for shared, pattern in _SEARCHES
        if all(map(rest.__contains__, shared))
        for tag in pattern.finditer(rest)
    )
    start = max((at + len(tag) for at, tag in tags if tag in _CLOSINGS), default=start)
    if is_closed := start > 0:
        start = _end_of(_HEADER, response, start)
        head = _end_of(_SPACE, response, start)
    is_open = not is_closed and (opened_by(question) or _BARE_ANALYSIS.match(response, head))
    if is_open or response.startswith(OPENINGS, head):
        return _Split(len(response), False, [])
    return _Split(start, is_closed, [each for each in tags if each[0] >= start])


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _has_tools(response: str, start: int) -> bool:
    """Returns whether a tool's block may end after `start`."""
    return _has_output(response, start) or bool(_END_OF_A_TOOL.search(response, start))


def _has_output(response: str, start: int) -> bool:
    return response.find("`", start) >= 0 and _OUTPUT in response


def without_end_tokens(text: str) -> str:
    """Returns the text without the special tokens that end or pad it."""
    kept = end = len(text.rstrip())
    while text.endswith((">", "]", "["), 0, end) and (
        token := _END_TOKEN.search(text, max(0, end - _LONGEST_TOKEN), end)
    ):
        end = token.start()
        while end and text[end - 1].isspace():
            end -= 1
    return text if end == kept else text[:end]


def _without_a_copy(text: str, question: str) -> str:
    asked = question.strip()
    may_be_copied = text.rfind(asked[:_LONGEST_TOKEN]) >= 0  # several times as fast as `in`
    if (
        may_be_copied
        and asked in text
        and len(asked.split(None, _LEAST_QUESTION)) > _LEAST_QUESTION
    ):
        return text.replace(asked, "\n")
    said = text.strip()
    is_a_copy = said in question and (
        "?" in said or "\uff1f" in said or len(said.split()) >= 2 * _LEAST_QUESTION
    )
    return "" if is_a_copy and not _AN_OPTION.fullmatch(said) else text
