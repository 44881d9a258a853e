"""Keeps credentials out of messages and manifests, and control characters off the terminal."""

import re

SECRET_NAME = re.compile(r"key|token$|secret|passw|auth|credential", re.I)
# A password may hold slashes, as those of S3 do. Digits before a slash are a port.
_PASSWORD = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/|/)[^\s@]*@(?:[^/\s]*@)?|[^/\s]*@)")
_QUERY = re.compile(r"((?:https?)://[^\s?]*\?)[^\s,'\"]+")
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff"
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # these reorder a line
    # These hide in one. The two joiners stay, as Persian, Hindi and emoji need them.
    r"\u200b\u2060-\u2064\u206a-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def redact(text: str) -> str:
    """Hides the passwords and signed queries of any URLs in the text."""
    return _QUERY.sub(r"\1***", _PASSWORD.sub("***@", text))


def printable(text: str) -> str:
    """Escapes what would move the cursor, recolour the terminal, or reorder a line."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
