"""Digests of what paid work depends on: a table's name, and each entry's key."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from rollsift.data import keys
from rollsift.settings.config import has_secrets

# These open a door, and say nothing about what is behind it. "keyword" or "secret" may be a task's.
_CREDENTIAL = re.compile(r"(\w+_)?(api_?key|(access|auth|hf)_token|authorization)", re.I)
_ROUNDS = 200_000
_as_json = json.JSONEncoder(default=lambda value: {"": [repr(value)]}).encode


def table_name(kind: str, about: Any) -> str:
    """Returns the name of the table for work of this kind.

    `about` is plain values. With a secret, the digest is as slow to guess at as a password's.
    """
    rounds = _ROUNDS if has_secrets(about) else 1
    text = ascii(about).encode()
    return f"{kind}-{hashlib.pbkdf2_hmac('sha256', text, b'rollsift', rounds, 16).hex()}"


def without_credentials(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments that are no credentials, sorted by name.

    The order of the keys within a value may matter, and stays.
    """
    return {name: arguments[name] for name in sorted(arguments) if not _CREDENTIAL.fullmatch(name)}


def model_version(name: str) -> str:
    """Returns a hub model's commit, or the sizes and times of a local model's files."""
    if os.path.isdir(name):
        files = sorted((f.name, f.stat()) for f in os.scandir(name) if f.is_file())
        return str([(name, about.st_size, about.st_mtime) for name, about in files])
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return os.path.basename(os.path.dirname(config)) if isinstance(config, str) else ""


def digests(values: pa.Array | list[Any]) -> np.ndarray:
    """Returns two uint64 for each value: of an array of text, or of any list.

    1, 1.0 and "1" all differ.
    """
    if isinstance(values, list):
        joined = b"".join(map(xxhash.xxh3_128_digest, map(_as_bytes, values)))
    else:
        joined = (keys.digests_of(values).buffers()[1] or pa.py_buffer(b"")).to_pybytes()
    return np.frombuffer(joined, "<u8").reshape(-1, 2)


def _as_bytes(value: Any) -> bytes:
    """Returns bytes that differ for any two values.

    No UTF-8 holds the bytes FE and FF, of which the second is how `keys` spells a null.
    """
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return b"\xff" if value is None else b"\xfe" + _as_json(value).encode()


def combined(rows: int, parts: Iterable[tuple[str, np.ndarray]]) -> np.ndarray:
    """Returns one key for each row of some named `digests`, whatever their order.

    Zeros add nothing.
    """
    total = np.zeros((rows, 2), np.uint64)
    for name, part in parts:
        total += keys.mix(part + digests([name])) * (part != 0)
    return keys.mix(total)
