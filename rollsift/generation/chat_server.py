"""Generates through an OpenAI-compatible server."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any

from rollsift.curation.bos import OneBos
from rollsift.curation.encoding import as_tools, as_turns, brief
from rollsift.curation.tokenizer import LOCK, load_tokenizer
from rollsift.errors import RunError, UserError
from rollsift.generation.backend import LENGTH, Request, Sample, Samples
from rollsift.generation.dialect import REFUSED, WHOLE_DISTRIBUTION, Dialect
from rollsift.generation.kwargs import TEMPLATE
from rollsift.json_client import JsonClient, ServerError
from rollsift.redaction import redact
from rollsift.settings.prompts import GenerateSettings

KEY = "OPENAI_API_KEY"
_SECONDS, _SECONDS_FOR_A_TOKEN = 300, 0.5  # how long a reply may take
_CHAT, _TEXT = "/chat/completions", "/completions"
# After so many failures in a row, by the last one's status, the server itself is in doubt.
_PATIENCE = {**dict.fromkeys(REFUSED, 5), **dict.fromkeys((401, 403, 404, 405), 1)}
_USUAL_PATIENCE = 20
# After these, the text is not all that the policy had to say, or is not the policy's.
_UNFINISHED = ("abort", "error", "server_interrupted", "content_filter", "refusal")
_LARGEST_ID = 2**31 - 1


def connect(settings: GenerateSettings, role: str = "generator", key: str = KEY) -> JsonClient:
    patience = _SECONDS + _SECONDS_FOR_A_TOKEN * settings.max_new_tokens
    address = settings.generator or ""
    extra = {name: value for name, value in settings.generator_kwargs.items() if name != TEMPLATE}
    return JsonClient(address, f"{role}'s", key, extra, settings.http_concurrency, patience)


class ChatServer:
    """A server as a `Backend`. That it is gone is an error only once a rollout has to be made.

    `check` raises when the run is being stopped. `optional` names parameters that are left out if
    the server refuses them.
    """

    def __init__(
        self,
        settings: GenerateSettings,
        check: Callable[[], None],
        role: str = "generator",
        key: str = KEY,
        optional: Collection[str] = (),
    ) -> None:
        self._settings, self._check, self._role = settings, check, role
        self._server = connect(settings, role, key)
        self._connections = threading.Semaphore(settings.http_concurrency)
        self._next_in_line = threading.Lock()
        self._root = re.sub(r"(/chat)?(/completions)?/*$", "", self._server.path) or "/v1"
        self.slots, self._absence = settings.http_concurrency, ""
        name, card = self._find_model()
        self.model = None if self._absence else [name or settings.generator, card.get("root")]
        # vLLM refuses several choices of the likeliest tokens.
        self._one_at_a_time = not settings.temperature or (
            card.get("owned_by") == "sglang" and self._may_share_seeds()
        )
        self._model = {"model": name} if name else {}
        self._endpoints = {
            end: Dialect(self._server, self._root + end, optional) for end in (_CHAT, _TEXT)
        }
        bos = load_tokenizer(settings.tokenizer).bos_token if settings.tokenizer else None
        self._one_bos = OneBos(self._server, self._root, self._model, bos)
        self._failures = 0

    def _find_model(self) -> tuple[str | None, dict[str, Any]]:
        """Returns its name and its card, in which vLLM's `root` names the weights."""
        name, served = self._settings.generator_model, {}
        try:
            cards = self._server.get(f"{self._root}/models")["data"]
            served = {str(card["id"]): card for card in cards}
        except ServerError as error:
            if error.status is None or (error.status in (401, 403) and not name):
                self._absence = f"the {self._role} {brief(error)}"
        except (LookupError, TypeError):
            pass
        if not name and len(served) > 1:
            flag = "--generator_model" if self._role == "generator" else "model in --reward_kwargs"
            raise UserError(
                f"{redact(self._settings.generator or '')} has {len(served)} models. "
                f"Choose one with {flag}: {', '.join(list(served)[:20])}"
            )
        name = name or next(iter(served), None)
        return name, served.get(name or "", {})

    def _may_share_seeds(self) -> bool:
        """Returns whether the server may sample all of a request's choices alike.

        SGLang does under deterministic inference.
        """
        for name in ("server_info", "get_server_info"):  # the latter is its older name
            with contextlib.suppress(ServerError, LookupError, TypeError):
                info = self._server.get(f"{self._root.removesuffix('/v1')}/{name}")
                return bool(info["enable_deterministic_inference"])
        return True

    def left_out(self) -> set[str]:
        return self._endpoints[_CHAT].left_out | self._endpoints[_TEXT].left_out

    def generate(self, requests: list[Request]) -> Iterator[Samples]:
        if self._absence:
            raise RunError(self._absence)
        for request in requests:
            yield from self._fill(request)

    def _fill(self, request: Request) -> Iterator[Samples]:
        """Yields a request's rollouts, and asks again if the server gives fewer choices."""
        items = list(request.seeds)
        while items:
            # Further choices take the next seeds, which must not be those of saved rollouts.
            count = sum(item == items[0] + at for at, item in enumerate(items))
            try:
                samples = self._ask(request, count, request.seeds[items[0]])
            except ServerError as error:
                self._failures += 1
                if self._failures >= _PATIENCE.get(error.status or 0, _USUAL_PATIENCE):
                    self._check_it_answers(request)
                samples = [Sample(error=brief(error))] * len(items)
            except (ValueError, TypeError, RecursionError) as error:  # not to be written as JSON
                samples = [Sample(error=brief(error))] * len(items)
            yield {(request.row, i): s for i, s in zip(items, samples, strict=False)}
            items = items[len(samples) :]

    def _check_it_answers(self, failed: Request) -> None:
        """Tells a server that takes nothing from some prompts that it cannot take."""
        self._failures = 0
        plain = [{"role": "user", "content": "Hi"}] if _is_chat(failed.prompt) else "Hi"
        try:
            self._ask(failed._replace(prompt=plain, tools=None), 1, 0)
        except ServerError as error:
            raise RunError(f"the {self._role} {brief(error)}") from None

    def _ask(self, request: Request, count: int, seed: int) -> list[Sample]:
        count = 1 if self._one_at_a_time else count
        endpoint = self._endpoints[_CHAT if _is_chat(request.prompt) else _TEXT]
        body, hide = self._body(request, count, seed), self._server.without_secrets
        with self._next_in_line:  # or a thread that frees a connection takes it again itself
            self._connections.acquire()
        try:
            self._check()
            reply = endpoint.post(body)
        finally:
            self._connections.release()
        samples = read_choices(reply, count, self._settings.max_new_tokens, hide)
        if not samples:
            raise ServerError(hide(f"answered no choices: {reply!r}"))
        self._failures = 0
        return [counted(sample, self._settings) for sample in samples]

    def _body(self, request: Request, count: int, seed: int) -> dict[str, Any]:
        settings, prompt = self._settings, request.prompt
        body = {
            **self._model,
            **WHOLE_DISTRIBUTION,
            "max_tokens": settings.max_new_tokens,
            "temperature": settings.temperature,
            "seed": seed % 2**31,
            "return_token_ids": True,
        }
        if request.response_format:
            body["response_format"] = request.response_format
        if count > 1:
            body["n"] = count
            if not settings.tokenizer:  # the usage counts all the choices together
                body["logprobs"] = True if _is_chat(prompt) else 1
        # The connection adds the user's own, so no refusal can take them away.
        body = {k: v for k, v in body.items() if k not in settings.generator_kwargs}
        if isinstance(prompt, str):
            return {**body, "prompt": self._one_bos(prompt)}
        if not _is_chat(prompt):
            return {**body, "prompt": prompt}
        given = {
            "tools": as_tools(request.tools),
            TEMPLATE: settings.generator_kwargs.get(TEMPLATE),
        }
        return {**body, "messages": as_turns(prompt), **{k: v for k, v in given.items() if v}}


def counted(sample: Sample, settings: GenerateSettings) -> Sample:
    """Gives a sample its length by --tokenizer, where the server gave none."""
    if sample.error or sample.length is not None or not settings.tokenizer:
        return sample
    with LOCK:
        ids = load_tokenizer(settings.tokenizer).encode(sample.text, add_special_tokens=False)
    return sample._replace(length=len(ids))


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list) and not (prompt and isinstance(prompt[0], int))


class _Unusable(Exception):
    """A choice that is no rollout: why, and the value that shows it."""


def read_choices(
    reply: Any, wanted: int, most_tokens: int, hide: Callable[[str], str]
) -> list[Sample]:
    """Returns at most `wanted` samples of a reply. A bad value costs only its own rollout.

    `hide` takes the secrets out of what is quoted.
    """
    choices = _at(reply, "choices")
    if not isinstance(choices, list):
        return []
    used = _at(reply, "usage", "completion_tokens") if len(choices) == 1 else None
    samples = []
    for choice in choices[:wanted]:
        try:
            samples.append(_sample(choice, used, most_tokens))
        except _Unusable as fault:
            why, value = fault.args
            samples.append(Sample(error=brief(ValueError(hide(f"{why} {value!r}")))))
    return samples


def _sample(choice: Any, used: Any, most_tokens: int) -> Sample:
    reason = _text(_at(choice, "finish_reason"), "finish_reason") or None
    if reason in _UNFINISHED:
        raise _Unusable("the server ended it with", reason)
    if isinstance(message := _at(choice, "message"), dict):
        text = _text_of(message, is_cut=reason == LENGTH)
    elif _at(choice, "text") is not None:
        text = _text(choice["text"], "text")
    else:
        raise _Unusable("the reply has no message and no text:", choice)
    ids = choice.get("token_ids") or choice.get("response_token_ids") or None  # vLLM's, SGLang's
    if ids and not _are_token_ids(ids):
        raise _Unusable("the reply's token ids are", ids)
    # Hidden reasoning is counted too, but stays within the limit.
    used = used if _is_within(used, max(most_tokens, len(text.encode()) + 1)) else None
    tokens = _at(choice, "logprobs", "content") or _at(choice, "logprobs", "tokens")
    length = len(ids or ()) or used or (isinstance(tokens, list) and len(tokens)) or None
    return Sample(text, ids, length, reason)


def _text_of(message: dict[str, Any], is_cut: bool = False) -> str:
    """Returns all that the policy said, also where the server has parsed parts of it out."""
    if refusal := message.get("refusal"):
        raise _Unusable("the server gave a refusal:", refusal)
    text = _text(message.get("content"), "content")
    calls = message.get("tool_calls") or []
    if not (isinstance(calls, list) and all(_at(call, "function") for call in calls)):
        raise _Unusable("the reply's tool_calls are", calls)
    if thought := _text(message.get("reasoning_content") or message.get("reasoning"), "reasoning"):
        is_thinking = is_cut and not text and not calls
        text = f"<think>{thought}" + ("" if is_thinking else f"</think>{text}")
    written = [json.dumps(call["function"]) for call in calls]
    return "\n".join([text, *written] if text else written)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str | None):
        raise _Unusable(f"the reply's {name} is not text:", value)
    return (value or "").encode(errors="replace").decode()  # a cut may leave half a surrogate pair


def _are_token_ids(ids: Any) -> bool:
    are_whole = isinstance(ids, list) and set(map(type, ids)) == {int}
    return are_whole and min(ids) >= 0 and max(ids) <= _LARGEST_ID


def _is_within(value: Any, most: int) -> bool:
    return type(value) is int and 0 <= value <= most


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
