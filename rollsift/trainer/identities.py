"""Tells a trainer's prompts apart."""

from typing import Any

import orjson
import xxhash

from rollsift.rewards.results import plain


def identities(prompts: Any) -> list[int]:
    """A 128-bit hash of each text, id, row of token ids, or list of messages."""
    listed = prompts.tolist() if hasattr(prompts, "tolist") else prompts
    return [xxhash.xxh3_128_intdigest(_as_bytes(prompt)) for prompt in listed]


def _as_bytes(prompt: Any) -> bytes:
    if isinstance(prompt, str):
        return prompt.encode(errors="surrogatepass")
    # No text holds this byte.
    return b"\xff" + orjson.dumps(prompt, default=plain, option=orjson.OPT_SORT_KEYS)
