"""Rewards from an HTTP server, in OpenRLHF's protocol or vLLM's."""

import json
import os
from typing import Any
from urllib.parse import unquote

import urllib3

from rollsift.errors import UserError
from rollsift.transforms.core.redaction import redact
from rollsift.transforms.rewards.protocol import Caller, Needs, Setup, Takes
from rollsift.transforms.rewards.results import NotScores
from rollsift.transforms.rewards.spec import Reward
from rollsift.transforms.rewards.styles import read_openrlhf

KEY = "ROLLSIFT_REWARD_API_KEY"
_RETRIES = urllib3.Retry(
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
        url = urllib3.util.parse_url(address)
        if not url.host:
            raise UserError(f"the reward address {redact(address)} names no host")
        self.path, self._shown, self._extra = url.path or "", redact(address), extra
        self._url = url._replace(auth=None).url
        self._key = os.environ.get(KEY, "").strip()
        headers = urllib3.make_headers(basic_auth=unquote(url.auth) if url.auth else None)
        if self._key:
            headers["authorization"] = f"Bearer {self._key}"
        # --timeout bounds the wait for a reply, by ending this process.
        timeout = urllib3.Timeout(connect=_TIME_TO_CONNECT, read=None)
        self._http = urllib3.PoolManager(headers=headers, retries=_RETRIES, timeout=timeout)

    def post(self, body: dict[str, Any]) -> Any:
        try:
            # A redirect could lead the key, and the user's text, to another host.
            reply = self._http.request(
                "POST", self._url, json={**self._extra, **body}, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            raise self._error(f"gave no reply: {getattr(error, 'reason', error)}") from None
        text = reply.data.decode(errors="replace")
        if reply.status != 200:
            hint = f" (a key is taken from {KEY})" if reply.status in (401, 403) else ""
            raise self._error(f"answered {reply.status}{hint}: {text}")
        try:
            return json.loads(text)
        except ValueError:
            raise self._error(f"did not answer in JSON: {text}") from None

    def _error(self, what: str) -> ServerError:
        return ServerError(f"{self._shown} {what.replace(self._key, '***') if self._key else what}")


def make_caller(reward: Reward, setup: Setup) -> Caller:
    extra = reward.kwargs
    server = _Server(reward.target, extra)

    def openrlhf(rows: dict[str, Any]) -> list[Any]:
        body = {
            "query": rows["query"],
            "prompts": rows["prompt_text"],
            "labels": rows["ground_truth"],
        }
        return read_openrlhf(server.post(body), len(rows["query"]))

    def vllm(row: dict[str, Any]) -> Any:
        is_chat = isinstance(row["prompt"], list)
        reply = server.post({"messages": row["messages"]} if is_chat else {"input": row["query"]})
        try:
            return reply["data"][-1]["probs"][-1]
        except (LookupError, TypeError):
            raise NotScores(f"answered {reply!r}, which has no data[-1].probs[-1]") from None

    if server.path.rstrip("/").endswith("/classify"):
        return Caller(Needs(("prompt", "query", "messages"), kwargs=tuple(extra)), vllm)
    fields = ("query", "prompt_text", "ground_truth")
    return Caller(Needs(fields, Takes.WHOLE_GROUPS, kwargs=tuple(extra)), openrlhf)
