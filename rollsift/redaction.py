"""Keeps credentials out of messages and manifests, and control characters off the terminal."""

import re

SECRET_NAME = re.compile(r"key|token$|secret|passw|auth|credential", re.I)
# A password may hold slashes, as those of S3 do. Digits before a slash are a port.
_PASSWORD = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/|/)[^\s@]*@(?:[^/\s]*@)?|[^/\s]*@)")
_QUERY = re.compile(r"((?:https?)://[^\s?]*\?)[^\s,'\"]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def redact(text: str) -> str:
    """Hides the passwords and signed queries of any URLs in the text."""
    return _QUERY.sub(r"\1***", _PASSWORD.sub("***@", text))


def printable(text: str) -> str:
    """Users' text must not move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
