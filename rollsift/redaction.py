"""Keeps credentials out of messages and manifests."""

import re

SECRET_NAME = re.compile(r"key|token$|secret|passw|auth|credential", re.I)
# A password may hold slashes, as those of S3 do. Digits before a slash are a port.
_PASSWORD = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/|/)[^\s@]*@(?:[^/\s]*@)?|[^/\s]*@)")
_QUERY = re.compile(r"((?:https?)://[^\s?]*\?)[^\s,'\"]+")


def redact(text: str) -> str:
    """Hides the passwords and signed queries of any URLs in the text."""
    return _QUERY.sub(r"\1***", _PASSWORD.sub("***@", text))
