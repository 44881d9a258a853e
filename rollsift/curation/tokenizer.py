"""The policy's tokenizer, loaded once in a process."""

import copy
import functools
import threading
from collections.abc import Mapping
from typing import Any

from rollsift.errors import UserError

# A fast tokenizer raises if two threads change its settings at once.
LOCK = threading.RLock()


class _WithVariables(str):
    """A tokenizer's name, which carries its chat template's variables to wherever it is loaded."""

    variables: Mapping[str, Any]


def with_variables(name: str | None, variables: Mapping[str, Any] | None) -> str | None:
    """Returns a name for `load_tokenizer`, under which the chat template gets these variables."""
    if not (name and variables):
        return name
    named = _WithVariables(name)
    named.variables = variables
    return named


def load_tokenizer(name: str) -> Any:
    with LOCK:
        tokenizer = _load(str(name))
    if isinstance(name, _WithVariables):
        apply = functools.partial(tokenizer.apply_chat_template, **name.variables)
        tokenizer = copy.copy(tokenizer)
        tokenizer.apply_chat_template = apply
    return tokenizer


@functools.cache
def _load(name: str) -> Any:
    from transformers import AutoTokenizer  # takes seconds

    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"--tokenizer {name} cannot be loaded: {cause}") from None
