"""A sequence classifier as the reward for a prompt and its response."""

from typing import Any, NamedTuple

import torch
import transformers

from rollsift.rewards.results import TRUNCATED
from rollsift.rewards.reward import Takes


class _Encoded(NamedTuple):
    """A prompt and its response, as the classifier's tokens."""

    inputs: dict[str, list[int]]
    truncated: bool
    size: int


class TextScorer:
    """A sequence classifier, which scores a response to its prompt."""

    LOADER = transformers.AutoModelForSequenceClassification
    FIELDS, TAKES = ("prompt_text", "response", "messages"), Takes.SIMILAR_LENGTHS
    OPTIONS = ()
    ROOM = ROOM_ON_A_CPU = 16384  # tokens in one forward pass
    cut = TRUNCATED
    model: Any

    def __init__(self, name: str, config: Any) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._pad = config.get_text_config().pad_token_id
        positions = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._longest = min(self._tokenizer.model_max_length, positions or 1 << 20)

    def prepare(self, row: dict[str, Any]) -> _Encoded:
        tokenizer, texts = self._tokenizer, [row["prompt_text"] or "", row["response"]]
        if tokenizer.chat_template:
            texts = [tokenizer.apply_chat_template(row["messages"], tokenize=False)]
        elif not tokenizer.sep_token:
            texts = ["".join(texts)]
        # A template has put in its own special tokens.
        how = {"add_special_tokens": not tokenizer.chat_template, "return_attention_mask": True}
        inputs = tokenizer(*texts, **how)
        truncated = len(inputs["input_ids"]) > self._longest
        if truncated:
            inputs = tokenizer(*texts, truncation=True, max_length=self._longest, **how)
        return _Encoded(dict(inputs), truncated, len(inputs["input_ids"]))

    def score(self, items: list[_Encoded]) -> list[dict[str, Any]]:
        pad = self._pad
        if pad is None:
            # A decoder scores its last token that is not padding, so padding must be none of those.
            last = {item.inputs["input_ids"][-1] for item in items}
            pad = self.model.config.get_text_config().pad_token_id = min(
                set(range(len(last) + 1)) - last
            )
        width = max(item.size for item in items)
        inputs = {
            name: torch.tensor(
                [
                    i.inputs[name] + [pad if name == "input_ids" else 0] * (width - i.size)
                    for i in items
                ],
                device=self.model.device,
            )
            for name in items[0].inputs
        }
        # In float32, the probabilities of all sure answers would be 1.
        logits = self.model(**inputs).logits.cpu().double()
        scores = logits[:, 0] if logits.shape[1] == 1 else logits.softmax(1)[:, -1]
        return [
            {"score": score, "truncated": item.truncated}
            for score, item in zip(scores.tolist(), items, strict=True)
        ]
