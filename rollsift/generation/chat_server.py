"""Generates through an OpenAI-compatible server."""

import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from rollsift.curation.encoding import as_tools, as_turns, brief
from rollsift.curation.tokenizer import LOCK, load_tokenizer
from rollsift.errors import RunError, UserError
from rollsift.generation.backend import Request, Sample, Samples
from rollsift.json_server import JsonServer, ServerError
from rollsift.redaction import redact
from rollsift.settings.prompts import GenerateSettings

KEY = "OPENAI_API_KEY"
_POLL = 0.05
_SECONDS, _SECONDS_FOR_A_TOKEN = 300, 0.5  # how long a reply may take
_REFUSED, _HOPELESS = (400, 422), (401, 403, 404, 405)
_GONE = 20  # requests in a row that got no reply, or the server's own error
# Servers refuse what they do not know. These are left out one after the other, until one answers.
_OPTIONAL = ("return_token_ids", "logprobs", "seed", "n")


def connect(settings: GenerateSettings) -> JsonServer:
    patience = _SECONDS + _SECONDS_FOR_A_TOKEN * settings.max_new_tokens
    address = settings.generator or ""
    return JsonServer(address, "generator's", KEY, {}, settings.http_concurrency, patience)


class ChatServer:
    """A server, with a thread for each request that may run at once."""

    def __init__(self, settings: GenerateSettings) -> None:
        self._settings, self._server = settings, connect(settings)
        self._root = re.sub(r"(/chat)?(/completions)?/*$", "", self._server.path) or "/v1"
        model = settings.generator_model or self._only_model()
        self._model = {"model": model} if model else {}
        self._threads = ThreadPoolExecutor(settings.http_concurrency, "rollsift-generate")
        self._left_out = self._unanswered = 0

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _only_model(self) -> str | None:
        try:
            names = [str(model["id"]) for model in self._server.get(f"{self._root}/models")["data"]]
        except ServerError as error:
            if error.status in (None, 401, 403):
                raise RunError(f"the generator {brief(error)}") from None
            return None
        except (LookupError, TypeError):
            return None
        if len(names) > 1:
            raise UserError(
                f"{redact(self._settings.generator or '')} has {len(names)} models. "
                f"Choose one with --generator_model: {', '.join(names[:20])}"
            )
        return names[0] if names else None

    def generate(self, requests: list[Request]) -> Iterator[Samples]:
        made: list[Samples] = []  # appended to by the threads, so that no reply waits for another
        running = {self._threads.submit(self._fill, request, made) for request in requests}
        try:
            while running:
                done, running = wait(running, _POLL)
                yield {}
                while made:
                    yield made.pop()
                for future in done:
                    future.result()
        finally:
            for future in running:
                future.cancel()

    def _fill(self, request: Request, made: list[Samples]) -> None:
        """A server may give fewer choices than it was asked for."""
        items = list(request.seeds)
        while items:
            try:
                samples = self._ask(request, len(items), request.seeds[items[0]])[: len(items)]
                self._unanswered = 0
            except ServerError as error:
                self._unanswered += error.status not in _REFUSED
                if error.status in _HOPELESS or self._unanswered >= _GONE:
                    raise RunError(f"the generator {brief(error)}") from None
                samples = [Sample(error=brief(error))] * len(items)
            except ValueError as error:  # messages or tools that cannot be sent
                samples = [Sample(error=brief(error))] * len(items)
            made.append({(request.row, i): s for i, s in zip(items, samples, strict=False)})
            items = items[len(samples) :]

    def _ask(self, request: Request, count: int, seed: int) -> list[Sample]:
        path, body = self._body(request, count, seed)
        left_out = self._left_out
        while True:
            try:
                sent = {k: v for k, v in body.items() if k not in _OPTIONAL[:left_out]}
                reply = self._server.post(sent, self._root + path)
                break
            except ServerError as error:
                if error.status not in _REFUSED or left_out == len(_OPTIONAL):
                    raise
                left_out += 1
        self._left_out = max(self._left_out, left_out)
        try:
            choices = reply["choices"]
            used = (reply.get("usage") or {}).get("completion_tokens")
            samples = [self._sample(c, used if len(choices) == 1 else None) for c in choices]
        except (LookupError, TypeError, AttributeError):
            samples = []
        if not samples:
            raise ServerError(self._server.without_secrets(f"answered no choices: {reply}"))
        return samples

    def _body(self, request: Request, count: int, seed: int) -> tuple[str, dict[str, Any]]:
        settings, prompt = self._settings, request.prompt
        body = {
            **self._model,
            "max_tokens": settings.max_new_tokens,
            "temperature": settings.temperature,
            "top_p": 1.0,
            "n": count,
            "seed": seed % 2**31,
            "return_token_ids": True,
        }
        is_chat = isinstance(prompt, list) and not isinstance(prompt[0], int)
        if count > 1 and not settings.tokenizer:  # the usage counts all the choices together
            body["logprobs"] = True if is_chat else 1
        if not is_chat:
            return "/completions", {**body, "prompt": prompt}
        tools = {"tools": tools} if (tools := as_tools(request.tools)) else {}
        return "/chat/completions", {**body, "messages": as_turns(prompt), **tools}

    def _sample(self, choice: dict[str, Any], used: int | None) -> Sample:
        if choice.get("finish_reason") in ("abort", "error"):
            return Sample(error=f"the server ended it with {choice['finish_reason']!r}")
        text = _text_of(choice["message"]) if "message" in choice else choice["text"]
        text = text.encode(errors="replace").decode()  # a cut may leave half of a surrogate pair
        ids, logprobs = choice.get("token_ids") or None, choice.get("logprobs") or {}
        length = len(ids or ()) or used
        length = length or len(logprobs.get("content") or logprobs.get("tokens") or ()) or None
        if length is None and self._settings.tokenizer:
            with LOCK:
                tokenizer = load_tokenizer(self._settings.tokenizer)
                length = len(tokenizer.encode(text, add_special_tokens=False))
        return Sample(text, ids, length, choice.get("finish_reason"))


def _text_of(message: dict[str, Any]) -> str:
    """All that the policy said, also where the server has parsed parts of it out."""
    text = message.get("content") or ""
    if thought := message.get("reasoning_content") or message.get("reasoning"):
        text = f"<think>{thought}</think>{text}"
    calls = [json.dumps(call["function"]) for call in message.get("tool_calls") or ()]
    return "\n".join([text, *calls] if text else calls)
