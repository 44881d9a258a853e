"""A prompt and its response as one text, as OpenRLHF's rewards take them."""

from typing import Any

# What opens a turn in a family of chat templates, and the token with which its models stop.
_ENDS = {
    "<|im_start|>": "<|im_end|>",
    "<|start_header_id|>": "<|eot_id|>",
    "<start_of_turn>": "<end_of_turn>",
    "[INST]": "</s>",
    "<\uff5cUser\uff5c>": "<\uff5cend\u2581of\u2581sentence\uff5c>",
}
_CUT_OFF = ("length", "max_tokens", "abort", "repetition")


def queries(
    policy: Any, prompts: list[str | None], responses: list[str], finish_reasons: list[Any]
) -> list[str]:
    """Joins each prompt and its response into one text.

    `policy` is the tokenizer, if there is one. The prompts have been through its template. OpenRLHF
    decodes with the special tokens, so a response that was not cut off has its end token, which is
    where a reward model is read.
    """
    eos, texts = policy.eos_token if policy is not None else None, []
    for prompt, response, reason in zip(prompts, responses, finish_reasons, strict=True):
        ends = tuple(filter(None, (eos, end_of_turn(prompt))))
        lacks_end = ends and reason not in _CUT_OFF and not response.rstrip().endswith(ends)
        texts.append((prompt or "") + response + (ends[0] if lacks_end else ""))
    return texts


def end_of_turn(prompt: str | None) -> str:
    """Returns the token that ends a turn in this text's chat template, or else ""."""
    return next((end for start, end in _ENDS.items() if start in (prompt or "")), "")
