"""What to say of a flag or a keyword that does not exist."""

import difflib
from collections.abc import Collection

# As OpenAI's API, vLLM, SGLang and transformers name them.
_SAMPLING = {
    *("top_p", "min_p", "typical_p", "top_a", "do_sample", "num_beams", "best_of"),
    *("stop", "stop_strings", "stop_sequences", "stop_token_ids", "eos_token_id", "ignore_eos"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "length_penalty"),
    *("no_repeat_ngram_size", "logit_bias", "bad_words", "min_tokens", "min_new_tokens"),
    *("logprobs", "top_logprobs", "response_format", "reasoning_effort", "chat_template_kwargs"),
}
_OTHER_WORDS = {
    **dict.fromkeys(("n", "num_return_sequences"), "num_generations"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_new_tokens"),
    **dict.fromkeys(("sampling_params", "generation_kwargs", "extra_body"), "generator_kwargs"),
    "model": "generator",
    "temp": "temperature",
}
# Beam has hundreds of flags, so that one of them is a little like any word.
_LIKE_OURS, _LIKE_BEAMS = 0.75, 0.85
_LIKE_SAMPLING = 0.88  # so that topp is top_p, and topk is not


def suggest(name: str, ours: Collection[str], beams: Collection[str] = (), dashes: str = "") -> str:
    """Returns a sentence, after a space, that suggests what was meant; or nothing.

    Names have no dashes, and are shown with these.
    """
    if setting := difflib.get_close_matches(name, _SAMPLING, 1, _LIKE_SAMPLING):
        value = f'{{"{setting[0]}": ...}}'
        example = f"--generator_kwargs '{value}'" if dashes else f"generator_kwargs={value}"
        return f" Sampling settings go in {example}."
    near = [_OTHER_WORDS[name]] if _OTHER_WORDS.get(name) in ours else []
    near = near or difflib.get_close_matches(name, ours, 1, _LIKE_OURS)
    near += difflib.get_close_matches(name, beams, 1, _LIKE_BEAMS)
    return f" Did you mean {' or '.join(dashes + word for word in near)}?" if near else ""
