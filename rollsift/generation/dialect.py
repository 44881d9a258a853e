"""Finds out how much of a request a server takes: parameters, choices and tokens."""

import re
import sys
from collections.abc import Collection
from typing import Any

from rollsift.json_client import JsonClient, ServerError

REFUSED = (400, 403, 422)  # OpenAI refuses logprobs with 403
# Else vLLM and SGLang take these from the model's generation_config, and sample off-policy.
WHOLE_DISTRIBUTION = {
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_EXTRAS = {"return_token_ids", "logprobs"}  # which change no response
_LIMIT, _NEWER_LIMIT = "max_tokens", "max_completion_tokens"
_AUTO = "tool_choice=auto"  # which a request with tools implies
# As vLLM, SGLang and OpenAI word a request that does not fit. "At least" is no length.
_CONTEXT = re.compile(r"(?:maximum context length (?:is|of) |max_model_len=\D*)(\d+)")
_PROMPT = re.compile(r"(?:has |\(|: )(\d+) (?:input tokens|tokens from the input|in (?:the|your) )")
_RESERVES = (0, 1, 64)  # SGLang keeps some of the context for itself


class Dialect:
    """One endpoint of a server, and the parameters that it has taken and refused.

    A parameter is left out of other requests only if the server named it in a refusal, answered
    without it, and has never taken it. `optional` names more that a request can do without.
    """

    def __init__(self, server: JsonClient, path: str, optional: Collection[str] = ()) -> None:
        self._server, self._path = server, path
        self._extras = _EXTRAS.union(optional)
        self._optional = {*self._extras, *WHOLE_DISTRIBUTION, "seed"}
        self._taken: set[str] = set()
        self._unknown: set[str] = set()
        self._choices_taken, self._most_choices = 1, sys.maxsize
        self.left_out: set[str] = set()  # of the sampling, in any answered request

    def post(self, body: dict[str, Any]) -> Any:
        """Returns the reply, which may have fewer choices, or be limited by the context."""
        try:
            return self._negotiate(body)
        except ServerError as error:
            if not (context := _context_in(error)):
                raise
            refusal = error
        room = context - self._prompt_length(body, refusal)
        for limit in (room - kept for kept in _RESERVES if 0 < room - kept < body.get(_LIMIT, 0)):
            try:
                return self._negotiate({**body, _LIMIT: limit})
            except ServerError as error:
                if not _context_in(error):
                    raise
        raise refusal

    def _prompt_length(self, body: dict[str, Any], refusal: ServerError) -> int:
        if said := _PROMPT.search(refusal.said):
            return int(said[1])
        match self._negotiate({**body, _LIMIT: 1, "n": 1}):
            case {"usage": {"prompt_tokens": int(length)}}:
                return length
        raise refusal

    def _negotiate(self, body: dict[str, Any]) -> Any:
        """Sends a request until the server takes it.

        After a refusal, gives up what matters least: choices, extras, and only then sampling.
        """
        named = self._unknown - self._taken
        guessed: set[str] = set()
        choices = wanted = min(body.get("n", 1), self._most_choices)
        is_first = True
        while True:
            sent = {name: value for name, value in body.items() if name not in named | guessed}
            if sent.pop("n", None) and choices > 1:
                sent["n"] = choices
            if _LIMIT in named:
                sent[_NEWER_LIMIT] = body[_LIMIT]
            if _AUTO in named and "tools" in body:
                sent["tool_choice"] = "none"
            try:
                reply = self._server.post(sent, self._path)
            except ServerError as error:
                if error.status not in REFUSED or _context_in(error):
                    raise
                untried = sent.keys() & self._optional - self._taken - {"top_p"}
                if is_first:  # a refusal may pass
                    is_first = False
                elif found := self._named_in(error.said, sent) - named:
                    named |= found
                elif choices > self._choices_taken:  # llama.cpp gives at most one for each slot
                    choices = max(choices // 2, self._choices_taken)
                elif untried:
                    guessed |= untried & self._extras or untried
                    choices = wanted  # they may not have been at fault
                else:
                    raise
            else:
                self._taken.update(sent)
                self._unknown.update(named)
                self._choices_taken = max(self._choices_taken, choices)
                if choices < wanted:
                    self._most_choices = self._choices_taken
                self.left_out |= (body.keys() - sent.keys()) & {*WHOLE_DISTRIBUTION, "seed"}
                return reply

    def _named_in(self, complaint: str, sent: dict[str, Any]) -> set[str]:
        words = set(re.findall(r"\w+", complaint.replace("\\n", " ")))
        named = words & self._optional
        # /completions would pass over the newer name, and stop after its default of 16 tokens.
        if _NEWER_LIMIT in words and "messages" in sent:
            named.add(_LIMIT)
        named &= sent.keys()
        # vLLM without a tool parser. With "none" the model still sees the tools, and may call them.
        if "--enable-auto-tool-choice" in complaint and "tools" in sent:
            named.add(_AUTO)
        return named - self._taken


def _context_in(error: ServerError) -> int | None:
    """Returns the length of the model's context, if the request was refused for exceeding it."""
    found = _CONTEXT.search(error.said) if error.status in REFUSED else None
    return int(found[1]) if found else None
