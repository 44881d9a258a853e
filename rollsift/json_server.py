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
    allowed_methods=None,  # asking the same again does no harm
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.25,
    backoff_jitter=0.25,
    raise_on_status=False,
)
_TIME_TO_CONNECT = 10


class ServerError(Exception):
    """A request that failed, with its HTTP status if it got one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class JsonServer:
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
        """`key_name` is a variable of the environment, and `extra` goes into every POST."""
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
            hint = f" (a key is taken from {self._key_name})" if reply.status in (401, 403) else ""
            raise self._error(f"answered {reply.status}{hint}: {text}", reply.status)
        try:
            return json.loads(text)
        except ValueError:
            raise self._error(f"did not answer in JSON: {text}") from None

    def _error(self, what: str, status: int | None = None) -> ServerError:
        return ServerError(f"{self._shown} {self.without_secrets(what)}", status)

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
