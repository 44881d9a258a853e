"""Tells a trainer's prompts apart, as a run does."""

from typing import Any

import orjson
import pyarrow as pa
import xxhash

from rollsift.data import identity, messages
from rollsift.data.conversion import from_python
from rollsift.rewards.results import plain


def identities(prompts: Any) -> list[int]:
    """Returns a 128-bit hash of each text, id, row of token ids, or list of messages."""
    listed = prompts.tolist() if hasattr(prompts, "tolist") else prompts
    stored = list(map(_as_bytes, listed))
    distinct = dict(zip(stored, listed, strict=True))
    texts = [key for key, prompt in distinct.items() if isinstance(prompt, str)]
    chats = [key for key, prompt in distinct.items() if messages.is_chat(prompt)]
    keys = identity.word_keys(pa.array(texts, pa.large_string())).to_pylist()
    keys += identity.word_keys(from_python([orjson.loads(key[1:]) for key in chats])).to_pylist()
    words = dict(zip(texts + chats, keys, strict=True))
    return [xxhash.xxh3_128_intdigest(words.get(key, key)) for key in stored]


def _as_bytes(prompt: Any) -> bytes:
    if isinstance(prompt, str):
        return prompt.encode(errors="backslashreplace")
    # No text holds this byte.
    return b"\xff" + orjson.dumps(prompt, default=plain, option=orjson.OPT_SORT_KEYS)
