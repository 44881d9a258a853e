"""Checks --generator_kwargs before the run."""

import json
from collections.abc import Callable
from typing import Any

from rollsift.errors import UserError
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings

TEMPLATE = "chat_template_kwargs"
_REFUSED = {
    "model": "use --generator_model",
    "n": "use --num_generations",
    "seed": "use --seed",
    "temperature": "use --temperature",
    "truncate_prompt_tokens": "use --max_prompt_length and --truncation",
    "extra_body": "give its entries themselves",
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_new_tokens"), "use --max_new_tokens"
    ),
    **dict.fromkeys(("messages", "prompt", "tools"), "it comes from --prompts"),
    **dict.fromkeys(("stream", "stream_options"), "a reply is read whole"),
    **dict.fromkeys(
        ("echo", "add_generation_prompt", "continue_final_message"),
        "a response is a new turn, without its prompt",
    ),
}
_CHANGE_THE_PROMPT = ("chat_template", "documents")
# Arguments of `apply_chat_template` itself, which never reach a template as variables.
_NO_VARIABLES = (
    *("conversation", "messages", "tools", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "return_assistant_tokens_mask"),
)


def template_variables(settings: GenerateSettings | None) -> dict[str, Any]:
    """Returns what the chat template was given beside the messages, such as `enable_thinking`."""
    return settings.generator_kwargs.get(TEMPLATE, {}) if settings else {}


def _is_share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _are_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(v, str) and v for v in value)


_LOCAL: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "top_p": ("a number above 0, and at most 1", lambda p: _is_share(p) and p > 0),
    "top_k": ("a whole number, or -1 for all", lambda k: type(k) is int and k >= -1),
    "min_p": ("a number from 0 to 1", _is_share),
    "stop": ("a text or a list of texts", lambda s: _are_texts(s) or _are_texts([s])),
}


def check_kwargs(settings: GenerateSettings) -> None:
    """Raises for what the generator cannot take. No message repeats a value: it may be a key."""
    kwargs = settings.generator_kwargs
    try:
        json.dumps(dict(kwargs), allow_nan=False)
    except (TypeError, ValueError):
        raise UserError("--generator_kwargs holds a value that JSON does not have") from None
    for name, value in kwargs.items():
        check(name not in _REFUSED, f"--generator_kwargs cannot set {name}: {_REFUSED.get(name)}")
        if name == TEMPLATE:
            check(isinstance(value, dict), f"{name} in --generator_kwargs is a JSON object")
            for variable in value:
                check(variable not in _NO_VARIABLES, f"{name} cannot set {variable}")
        elif settings.is_server:
            check(
                not (settings.tokenizer and name in _CHANGE_THE_PROMPT),
                f"with {name} in --generator_kwargs, the server would see another prompt than "
                "--tokenizer encodes. Leave out one of the two",
            )
        else:
            check(
                name in _LOCAL,
                f"--generator_kwargs has {name}, and a transformers model takes only "
                f"{', '.join(_LOCAL)} and {TEMPLATE}",
            )
            wanted, fits = _LOCAL[name]
            check(value is None or fits(value), f"{name} in --generator_kwargs is {wanted}")
