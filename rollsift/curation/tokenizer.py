"""The policy's tokenizer, loaded once in a process."""

import functools
import threading
from typing import Any

from rollsift.errors import UserError

# A fast tokenizer raises if two threads change its settings at once.
LOCK = threading.RLock()


def load_tokenizer(name: str) -> Any:
    with LOCK:
        return _load(name)


@functools.cache
def _load(name: str) -> Any:
    from transformers import AutoTokenizer  # takes seconds

    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"--tokenizer {name} cannot be loaded: {cause}") from None
