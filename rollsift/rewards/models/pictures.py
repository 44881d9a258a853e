"""A CLIP-style model as the reward for a prompt against an image, or against a video's frames."""

import threading
from typing import Any, NamedTuple

import torch
import transformers

from rollsift.media.decoding import read_frames
from rollsift.rewards import media_options
from rollsift.rewards.reward import Takes


class _Frames(NamedTuple):
    """A prompt and the frames of its picture or clip, ready for the model."""

    prompt: str
    text: dict[str, torch.Tensor]
    frames: dict[str, torch.Tensor]
    truncated: bool
    size: int


class PictureScorer:
    """A CLIP-style model, which scores an image or a video against its prompt."""

    LOADER = transformers.AutoModel
    FIELDS, TAKES = ("prompt_text", "media"), Takes.MEDIA
    OPTIONS = media_options.OPTIONS
    ROOM = 64  # frames in one forward pass
    ROOM_ON_A_CPU = 8  # where more only fall out of its cache
    model: Any

    def __init__(self, name: str, config: Any, **options: Any) -> None:
        self._frames, self._lock = media_options.frames_wanted(options), threading.Lock()
        self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        self._longest = config.text_config.max_position_embeddings
        self.cut = (
            f"its caption was cut to the model's {self._longest} tokens (the column truncated)"
        )

    def prepare(self, row: dict[str, Any]) -> _Frames:
        """Makes the model's inputs for one rollout. It runs in threads, beside the model."""
        frames = read_frames(row["media"], self._frames)
        prompt, tokenizer = row["prompt_text"] or "", self._processor.tokenizer
        with self._lock:
            # SigLIP was trained on texts padded to full length, and CLIP does not mind them.
            text = tokenizer(
                [prompt],
                padding="max_length",
                truncation=True,
                max_length=self._longest,
                return_tensors="pt",
            )
            truncated = len(tokenizer(prompt)["input_ids"]) > self._longest
        pixels = self._processor.image_processor(frames, return_tensors="pt")
        return _Frames(prompt, dict(text), dict(pixels), truncated, len(frames))

    def score(self, items: list[_Frames]) -> list[dict[str, Any]]:
        """Scores a batch, and encodes once the prompt that a group's samples share."""
        texts = {item.prompt: item.text for item in items}
        inputs = {
            name: torch.cat([part[name] for part in parts]).to(self.model.device)
            for parts in (list(texts.values()), [item.frames for item in items])
            for name in parts[0]
        }
        tower = getattr(self.model, "vision_model", self.model)
        inputs["pixel_values"] = inputs["pixel_values"].to(next(tower.parameters()).dtype)
        logits = self.model(**inputs).logits_per_image.float().cpu()
        return [
            {
                "score": own[:, list(texts).index(item.prompt)].mean().item(),
                "truncated": item.truncated,
            }
            for item, own in zip(items, logits.split([item.size for item in items]), strict=True)
        ]
