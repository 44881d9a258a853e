"""Loads `model:NAME` on its device, and feeds it batches that fit in memory."""

import os
from typing import Any

import torch
import transformers

from rollsift.errors import UserError
from rollsift.media.decoding import prefetch, result_or_error
from rollsift.rewards.models.pictures import PictureScorer
from rollsift.rewards.models.texts import TextScorer
from rollsift.rewards.results import NOTES
from rollsift.rewards.reward import Caller, Needs, Reward, Setup, Takes


def make_caller(reward: Reward, setup: Setup) -> Caller:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if reward.target.startswith(("/", ".", "~")) and not os.path.isdir(reward.target):
        raise UserError(f"the reward model's folder {reward.target} does not exist")
    config = transformers.AutoConfig.from_pretrained(reward.target, trust_remote_code=False)
    kind: type[TextScorer | PictureScorer]
    if any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
        kind = TextScorer
    elif hasattr(config, "vision_config") and hasattr(config, "text_config") and _is_dual(config):
        kind = PictureScorer
    else:
        raise UserError(
            f"{reward.target} is a {', '.join(config.architectures or [config.model_type])}. A "
            "reward model is a sequence classifier, or a CLIP-style model of texts and images"
        )
    options = {name: reward.kwargs[name] for name in kind.OPTIONS if name in reward.kwargs}
    scorer = kind(reward.target, config, **options)
    if not setup.check_only:
        scorer.model = with_float32_head(load_weights(kind.LOADER, reward.target, setup.own_device))
    room = kind.ROOM_ON_A_CPU if setup.device == "cpu" else kind.ROOM
    return Caller(Needs(kind.FIELDS, kind.TAKES, kwargs=tuple(options)), _Batcher(scorer, room))


def _is_dual(config: Any) -> bool:
    """Returns whether a model is CLIP-style.

    A model that writes text about images has both configurations too, and gives no score.
    """
    return type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING


def load_weights(loader: Any, name: str, device: str) -> Any:
    precision = torch.float32 if device == "cpu" else "auto"
    model, report = loader.from_pretrained(
        name, dtype=precision, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"{name} lacks the weights {', '.join(missing[:3])}, so it gives noise")
    return model.to(device).eval()


def with_float32_head(model: Any) -> Any:
    """Runs all that follows the model's layers in float32.

    bfloat16 has no number between 8 and 8.06, so scores tie.
    """
    parts = dict(model.named_children())
    trunks = parts.keys() & {model.base_model_prefix, "text_model", "vision_model"}
    if not trunks or model.dtype == torch.float32:
        return model
    for name, part in parts.items():
        if name in trunks:
            part.register_forward_hook(_widen)
        else:
            part.float()
    for parameter in model.parameters(recurse=False):
        parameter.data = parameter.data.float()
    return model


def _widen(trunk: Any, inputs: Any, output: Any) -> Any:
    def wide(value: Any) -> Any:
        return value.float() if torch.is_tensor(value) and value.is_floating_point() else value

    if isinstance(output, tuple):
        return tuple(map(wide, output))
    for name, value in list(output.items()):
        output[name] = wide(value)
    return output


class _Batcher:
    """Scores rollouts in batches of similar sizes, which shrink when memory runs out."""

    def __init__(self, scorer: TextScorer | PictureScorer, room: int) -> None:
        self._scorer, self._room = scorer, room  # in the scorer's own measure of an item's size

    def __call__(self, fields: dict[str, list[Any]]) -> list[Any]:
        rows = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
        scorer, results = self._scorer, list[Any]()
        # Texts are all encoded first, to be sorted. Pictures are decoded while the model runs.
        is_media = scorer.TAKES == Takes.MEDIA
        prepared = (
            prefetch(scorer.prepare, rows, self._room)
            if is_media
            else (result_or_error(scorer.prepare, row) for row in rows)
        )
        waiting: list[int] = []
        for item in prepared:
            waiting += [] if isinstance(item, Exception) else [len(results)]
            results.append(item)
            if is_media and sum(results[row].size for row in waiting) >= self._room:
                self._score(results, waiting)
        self._score(results, waiting)
        return results

    def _score(self, results: list[Any], waiting: list[int]) -> None:
        """Puts its score in the place of each item that waits."""
        waiting.sort(key=lambda row: results[row].size, reverse=True)
        while waiting:
            largest = max(1, results[waiting[0]].size)
            batch = waiting[: max(1, self._room // largest)]
            with torch.inference_mode():
                scores: Any = result_or_error(self._scorer.score, [results[row] for row in batch])
            if isinstance(scores, Exception):
                if not is_out_of_memory(scores):
                    raise scores
                if len(batch) > 1:
                    self._room = len(batch) // 2 * largest
                    continue
                scores = [scores]
            for row, score in zip(batch, scores, strict=True):
                is_cut = isinstance(score, dict) and score["truncated"]
                results[row] = score | {NOTES: [self._scorer.cut]} if is_cut else score
            del waiting[: len(batch)]


def is_out_of_memory(error: Exception) -> bool:
    on_the_cpu = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return on_the_cpu or isinstance(error, torch.OutOfMemoryError | MemoryError)
