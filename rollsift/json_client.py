"""A client for a server that speaks JSON. It retries, and shows no secret."""

import base64
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote

import urllib3

from rollsift.errors import UserError
from rollsift.redaction import SECRET_NAME, redact

_TOO_MANY, _LONGEST_WAIT = 429, 300
# 520 to 524 are Cloudflare's for a server that is away, and 529 is "overloaded".
_PASSING = (408, _TOO_MANY, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)
_MORE_FOR_A_RATE_LIMIT = 5  # retries, which together outlast a limit by the minute
_LONGEST_QUOTE = 4000


class _Retry(urllib3.Retry):
    """The retries of one request, of which a rate limit gets more."""

    def parse_retry_after(self, retry_after: str) -> float:
        """Reads Retry-After, also as a fraction. What cannot be read leaves the usual back-off."""
        try:
            is_number = re.fullmatch(r"\s*\d+(\.\d+)?\s*", retry_after)
            seconds = float(retry_after) if is_number else super().parse_retry_after(retry_after)
        except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            seconds = 0
        return max(min(seconds, _LONGEST_WAIT), self.get_backoff_time())

    def increment(self, *args: Any, **kwargs: Any) -> Any:
        is_limited = getattr(kwargs.get("response"), "status", None) == _TOO_MANY
        is_free = is_limited and len(self.history) < _MORE_FOR_A_RATE_LIMIT
        return urllib3.Retry.increment(self.new(total=(self.total or 0) + is_free), *args, **kwargs)


_RETRIES = _Retry(
    total=5,
    allowed_methods=None,  # asking the same again does no harm
    status_forcelist=_PASSING,
    backoff_factor=0.25,
    backoff_max=20,
    backoff_jitter=0.25,
    raise_on_status=False,
)
_TIME_TO_CONNECT = 10


class ServerError(Exception):
    """A request that failed, with its HTTP status and what the server said, if it answered."""

    def __init__(self, message: str, status: int | None = None, said: str = "") -> None:
        super().__init__(message)
        self.status, self.said = status, said
        self.may_pass = status is None or status in _PASSING


class JsonClient:
    """One server's address, key and connections."""

    def __init__(
        self,
        address: str,
        role: str,
        key_name: str,
        extra: dict[str, Any],
        connections: int = 1,
        patience: float | None = None,
    ) -> None:
        """Checks the address, and sets up the connections.

        `key_name` is a variable of the environment, and `extra` goes into every POST.
        """
        try:
            url = urllib3.util.parse_url(address)
        except ValueError:
            raise UserError(f"the {role} address {redact(address)} is not a URL") from None
        if not url.host:
            raise UserError(f"the {role} address {redact(address)} names no host")
        self.path, self._shown, self._extra = url.path or "", redact(address), extra
        self._url, self._key_name = url._replace(auth=None), key_name
        key = os.environ.get(key_name, "").strip()
        if not (key.isascii() and key.isprintable()):  # the client's own complaint would show it
            raise UserError(f"{key_name} holds a line break, or another character that no key has")
        self._secrets = sorted({key, *_secrets_in(url, extra)} - {""}, key=len, reverse=True)
        headers = urllib3.make_headers(basic_auth=unquote(url.auth) if url.auth else None)
        if key:
            headers["authorization"] = f"Bearer {key}"
        timeout = urllib3.Timeout(connect=_TIME_TO_CONNECT, read=patience)
        self._http = urllib3.PoolManager(headers=headers, timeout=timeout, maxsize=connections)
        self._retries, self._has_answered = _RETRIES, False

    def post(self, body: dict[str, Any], path: str | None = None) -> Any:
        return self._ask("POST", path, {**self._extra, **body})

    def get(self, path: str) -> Any:
        return self._ask("GET", path, None)

    def _ask(self, method: str, path: str | None, body: dict[str, Any] | None) -> Any:
        try:
            # A redirect could lead the key, and the user's text, to another host.
            reply = self._http.request(
                method,
                self._url._replace(path=path or self._url.path).url,
                json=body,
                redirect=False,
                retries=self._retries,
                decode_content=False,  # none was asked for, and it could unpack to any size
            )
        except (MemoryError, OverflowError):
            raise self._error("announced a reply that no memory holds") from None
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            # Likely a wrong address, which would take minutes to use up the failure budget.
            if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) and not self._has_answered:
                self._retries = _RETRIES.new(connect=0)
            raise self._error(f"gave no reply: {cause}") from None
        self._retries, self._has_answered = _RETRIES, True
        text = reply.data.decode(errors="replace")
        if reply.status != 200:
            hint = f" (a key is taken from {self._key_name})" if reply.status in (401, 403) else ""
            raise self._error(f"answered {reply.status}{hint}: ", text, reply.status)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise self._error("did not answer in JSON: ", text, reply.status) from None

    def _error(self, what: str, said: str = "", status: int | None = None) -> ServerError:
        said = self.without_secrets(said)[:_LONGEST_QUOTE]
        return ServerError(f"{self._shown} {self.without_secrets(what)}{said}", status, said)

    def without_secrets(self, text: str) -> str:
        """Hides our secrets in a server's complaint, which may end up in the manifest."""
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
