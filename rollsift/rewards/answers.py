"""The part of a response that may hold its answer, for every built-in grader."""

import re

THINK, END_OF_THOUGHT = "<think>", "</think>"
TOOL_TAGS = "tool_response|tool_result|tool_call|information|interpreter"
# What a tool was asked and said, in a dump that holds the whole trajectory as one text.
_TOOLS = re.compile(rf"<({TOOL_TAGS})>.*?(?:</\1>|\Z)|```output\n.*?(?:```|\Z)", re.DOTALL)
_AN_OPTION = re.compile(r"\(?[A-J][.):] [^\n]*")  # which is an answer, though the prompt lists it
_LEAST_QUESTION = 4  # words. Fewer may be an answer too


def opens_a_thought(question: str | None) -> bool:
    """As the chat templates of reasoning models do, so that the response begins within it."""
    return bool(question and question.rstrip().endswith(THINK))


def after_reasoning(response: str, question: str | None = None) -> str:
    """Empty if the thought is cut off."""
    _, ended, text = response.rpartition(END_OF_THOUGHT)
    return text.partition(THINK)[0] if ended or not opens_a_thought(question) else ""


def own_words(response: str, question: str | None = None) -> str:
    """What the policy says after its reasoning, less its tools' words and a copy of the prompt."""
    if "<" in response or "```" in response:
        response = _TOOLS.sub("\n", response)
    text = after_reasoning(response, question)
    if not question:
        return text
    if (asked := question.strip()) in text and len(
        asked.split(None, _LEAST_QUESTION)
    ) > _LEAST_QUESTION:
        return text.replace(asked, "\n")
    said = text.strip()
    is_a_copy = said in question and (
        "?" in said or "\uff1f" in said or len(said.split()) >= 2 * _LEAST_QUESTION
    )
    return "" if is_a_copy and not _AN_OPTION.fullmatch(said) else text
