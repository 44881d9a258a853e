"""Rewards from an HTTP server, in OpenRLHF's protocol or vLLM's."""

import base64
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote

import urllib3

from rollsift.errors import UserError
from rollsift.transforms.core.redaction import SECRET_NAME, redact
from rollsift.transforms.rewards.protocol import Caller, Needs, Setup, Takes
from rollsift.transforms.rewards.results import NotScores
from rollsift.transforms.rewards.spec import Reward
from rollsift.transforms.rewards.styles import read_openrlhf

KEY = "ROLLSIFT_REWARD_API_KEY"


class _Retry(urllib3.Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Servers also send fractions. What cannot be read leaves the usual back-off."""
        if re.fullmatch(r"\s*\d{1,5}\.\d+\s*", retry_after):
            return float(retry_after)
        try:
            return super().parse_retry_after(retry_after)
        except urllib3.exceptions.InvalidHeader:
            return 0


_RETRIES = _Retry(
    total=5,
    allowed_methods=None,  # scoring the same text again does no harm
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.25,
    backoff_jitter=0.25,
    raise_on_status=False,
)
_TIME_TO_CONNECT = 10


class ServerError(Exception):
    pass


class _Server:
    def __init__(self, address: str, extra: dict[str, Any]) -> None:
        try:
            url = urllib3.util.parse_url(address)
        except ValueError:
            raise UserError(f"the reward address {redact(address)} is not a URL") from None
        if not url.host:
            raise UserError(f"the reward address {redact(address)} names no host")
        self.path, self._shown, self._extra = url.path or "", redact(address), extra
        self._url = url._replace(auth=None).url
        key = os.environ.get(KEY, "").strip()
        if not (key.isascii() and key.isprintable()):  # the client's own complaint would show it
            raise UserError(f"{KEY} holds a line break, or another character that no key has")
        self._secrets = sorted({key, *_secrets_in(url, extra)} - {""}, key=len, reverse=True)
        headers = urllib3.make_headers(basic_auth=unquote(url.auth) if url.auth else None)
        if key:
            headers["authorization"] = f"Bearer {key}"
        # --timeout bounds the wait for a reply, by ending this process.
        timeout = urllib3.Timeout(connect=_TIME_TO_CONNECT, read=None)
        self._http = urllib3.PoolManager(headers=headers, timeout=timeout)
        self._retries, self._has_answered = _RETRIES, False

    def post(self, body: dict[str, Any]) -> Any:
        try:
            # A redirect could lead the key, and the user's text, to another host.
            reply = self._http.request(
                "POST",
                self._url,
                json={**self._extra, **body},
                redirect=False,
                retries=self._retries,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            # Likely a wrong address, which would take minutes to use up the failure budget.
            if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) and not self._has_answered:
                self._retries = _RETRIES.new(connect=0)
            raise self._error(f"gave no reply: {cause}") from None
        self._retries, self._has_answered = _RETRIES, True
        text = reply.data.decode(errors="replace")
        if reply.status != 200:
            hint = f" (a key is taken from {KEY})" if reply.status in (401, 403) else ""
            raise self._error(f"answered {reply.status}{hint}: {text}")
        try:
            return json.loads(text)
        except ValueError:
            raise self._error(f"did not answer in JSON: {text}") from None

    def _error(self, what: str) -> ServerError:
        return ServerError(f"{self._shown} {self.without_secrets(what)}")

    def without_secrets(self, text: str) -> str:
        """A server may repeat the request in its complaint, which ends up in the manifest."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _secrets_in(url: urllib3.util.Url, extra: dict[str, Any]) -> Iterator[str]:
    if url.auth:
        yield unquote(url.auth).rpartition(":")[2]
        yield base64.b64encode(unquote(url.auth).encode()).decode()
    yield url.query or ""
    for name, value in (*parse_qsl(url.query), *extra.items()):
        if isinstance(value, str) and SECRET_NAME.search(name):
            yield value


def make_caller(reward: Reward, setup: Setup) -> Caller:
    extra, alone = reward.kwargs, len(setup.settings.reward) == 1
    server = _Server(reward.target, extra)

    def openrlhf(rows: dict[str, Any]) -> list[Any]:
        body = {
            "query": rows["query"],
            "prompts": rows["prompt_text"],
            "labels": rows["ground_truth"],
        }
        try:
            return read_openrlhf(server.post(body), len(rows["query"]), alone)
        except NotScores as error:
            raise NotScores(server.without_secrets(str(error))) from None

    def vllm(row: dict[str, Any]) -> Any:
        is_chat = isinstance(row["prompt"], list)
        reply = server.post({"messages": row["messages"]} if is_chat else {"input": row["query"]})
        try:
            return reply["data"][-1]["probs"][-1]
        except (LookupError, TypeError):
            shown = server.without_secrets(repr(reply))
            raise NotScores(f"answered {shown}, which has no data[-1].probs[-1]") from None

    if server.path.rstrip("/").endswith("/classify"):
        return Caller(Needs(("prompt", "query", "messages"), kwargs=tuple(extra)), vllm)
    fields = ("query", "prompt_text", "ground_truth")
    return Caller(Needs(fields, Takes.WHOLE_GROUPS, kwargs=tuple(extra)), openrlhf)
