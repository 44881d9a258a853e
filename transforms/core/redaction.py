"""Keeps credentials out of messages and manifests."""

import re

_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"((?:https?)://[^\s?]*\?)[^\s,'\"]+")


def redact(text: str) -> str:
    """Hides the passwords and signed queries of any URLs in the text."""
    return _QUERY.sub(r"\1***", _PASSWORD.sub("***@", text))
