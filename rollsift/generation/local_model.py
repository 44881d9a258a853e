"""Generates with a transformers model, in batches that fit in memory."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from rollsift.cache.fingerprints import model_version
from rollsift.curation.tokenizer import LOCK, load_tokenizer
from rollsift.errors import UserError
from rollsift.generation.backend import LENGTH, STOP, Request, Sample, Samples
from rollsift.machine import choose_device, count_gpus
from rollsift.rewards.models.caller import is_out_of_memory, load_weights
from rollsift.settings.prompts import GenerateSettings

# The most rows, and the most tokens, in a first batch. Running out of memory halves them.
_ROOM = {"cpu": (32, 1 << 15), "cuda": (256, 1 << 19)}


class _Row(NamedTuple):
    """One rollout to generate, as a row of the model's batch."""

    key: tuple[int, int]
    ids: list[int]
    seed: int
    most_new: int


def check_model(name: str) -> None:
    """Raises unless the name is that of a causal language model, by its configuration alone."""
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"--generator {name} is neither an http(s):// address nor a model that loads: {cause}"
        ) from None
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise UserError(f"--generator {name} is a {config.model_type}, not a causal language model")


class LocalModels:
    """A copy of the model for each GPU, loaded once the earlier ones are all busy.

    `check` raises when the run is being stopped.
    """

    def __init__(self, settings: GenerateSettings, check: Callable[[], None]) -> None:
        self._settings, self._check = settings, check
        self._models: dict[int, LocalModel] = {}
        self._loading = threading.Lock()
        self._idle: queue.PriorityQueue[tuple[int, str]] = queue.PriorityQueue()
        for place in enumerate(_devices(settings.device)):
            self._idle.put(place)
        self.slots = self._idle.qsize()
        assert settings.generator
        self.model = [settings.generator, model_version(settings.generator), settings.tokenizer]

    def left_out(self) -> set[str]:
        return set()

    def generate(self, requests: list[Request]) -> Iterator[Samples]:
        number, device = self._idle.get()
        try:
            if number not in self._models:
                with self._loading:
                    self._check()
                    self._models[number] = LocalModel(self._settings, device, self._check)
            yield from self._models[number].generate(requests)
        finally:
            self._idle.put((number, device))


def _devices(wanted: str) -> list[str]:
    return ["cpu"] if choose_device(wanted) == "cpu" else [f"cuda:{n}" for n in range(count_gpus())]


class LocalModel:
    """A causal language model on one device, for one thread at a time."""

    def __init__(self, settings: GenerateSettings, device: str, check: Callable[[], None]) -> None:
        assert settings.generator
        transformers.logging.disable_progress_bar()
        self._settings, self._device, self._check = settings, device, check
        stop = settings.generator_kwargs.get("stop") or ()
        self._stops = [stop] if isinstance(stop, str) else list(stop)
        self._tokenizer = load_tokenizer(settings.tokenizer or settings.generator)
        loader = transformers.AutoModelForCausalLM
        self._model = model = load_weights(loader, settings.generator, self._device)
        ends = np.hstack([model.generation_config.eos_token_id, self._tokenizer.eos_token_id])
        self._ends = sorted({int(end) for end in ends if end is not None})
        # The model's own top_k, top_p or penalties would make the rollouts off-policy.
        model.generation_config = transformers.GenerationConfig(
            eos_token_id=self._ends or None, pad_token_id=[*self._ends, 0][0]
        )
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self._most_rows, self._most_tokens = _ROOM[torch.device(device).type]

    def generate(self, requests: list[Request]) -> Iterator[Samples]:
        rows = []
        for row, ids, _, seeds, _ in requests:
            if fault := self._fault_in(ids):
                yield {(row, item): Sample(error=fault) for item in seeds}
                continue
            most = self._settings.max_new_tokens
            most = min(most, self._context - len(ids)) if self._context else most
            rows += [_Row((row, item), ids, seed, most) for item, seed in seeds.items()]
        rows.sort(key=lambda row: -len(row.ids))
        while rows:
            first = rows[0]
            size = min(self._most_rows, self._most_tokens // (len(first.ids) + first.most_new))
            batch = [row for row in rows[: max(1, size)] if row.most_new == first.most_new]
            try:
                samples = self._sample(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) > 1:
                    self._most_tokens = len(batch) // 2 * (len(first.ids) + first.most_new)
                    continue
                samples = [Sample(error=f"out of memory on the {self._device}")]
            yield {row.key: sample for row, sample in zip(batch, samples, strict=True)}
            rows = rows[len(batch) :]

    def _fault_in(self, ids: list[int]) -> str | None:
        if self._context and len(ids) >= self._context:
            return f"its {len(ids):,} tokens fill the model's context of {self._context:,}"
        if not 0 <= min(ids) <= max(ids) < self._vocabulary:
            return f"it has token ids outside the model's vocabulary of {self._vocabulary:,}"
        return None

    def _sample(self, rows: list[_Row]) -> list[Sample]:
        width = len(rows[0].ids)
        ids, mask = torch.zeros(2, len(rows), width, dtype=torch.long)
        for index, row in enumerate(rows):
            ids[index, -len(row.ids) :], mask[index, -len(row.ids) :] = torch.tensor(row.ids), 1
        chooser = _Chooser(rows, width, self._settings, self._device, self._check)
        stopper = _Stopper(width, self._stops, self._decode)
        made = self._model.generate(
            input_ids=ids.to(self._device),
            attention_mask=mask.to(self._device),
            max_new_tokens=rows[0].most_new,
            do_sample=False,
            logits_processor=transformers.LogitsProcessorList([chooser]),
            stopping_criteria=transformers.StoppingCriteriaList([stopper] if self._stops else []),
        )
        new = made[:, width:].tolist()
        return [self._describe(ids[: stopper.lengths.get(row)]) for row, ids in enumerate(new)]

    def _describe(self, new: list[int]) -> Sample:
        said = list(takewhile(lambda token: token not in self._ends, new))
        ids = new[: len(said) + 1]  # with the end token, which the policy chose too
        text = self._decode(said)
        cut = min((text.index(stop) for stop in self._stops if stop in text), default=None)
        has_ended = len(ids) > len(said) or cut is not None
        return Sample(text[:cut], ids, len(ids), STOP if has_ended else LENGTH)

    def _decode(self, ids: list[int]) -> str:
        with LOCK:
            return self._tokenizer.decode(ids, skip_special_tokens=True)


class _Stopper(transformers.StoppingCriteria):
    """Ends each row at the token that completes one of the texts in its response."""

    def __init__(self, width: int, stops: list[str], decode: Callable[[list[int]], str]) -> None:
        self._width, self._stops, self._decode = width, stops, decode
        self.lengths: dict[int, int] = {}

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        for row, new in enumerate(input_ids[:, self._width :].tolist()):
            if row not in self.lengths and self._has_stop(new):
                self.lengths[row] = len(new)
        ended = [row in self.lengths for row in range(len(input_ids))]
        return torch.tensor(ended, device=input_ids.device)

    def _has_stop(self, ids: list[int]) -> bool:
        # The tail alone is quick to decode, but its first token may read otherwise there.
        tail = ids[-2 * max(len(stop.encode()) for stop in self._stops) - 2 :]
        return all(any(map(self._decode(part).__contains__, self._stops)) for part in (tail, ids))


class _Chooser:
    """Samples each row by its own seed, so that a rollout does not depend on its batch."""

    def __init__(
        self,
        rows: list[_Row],
        width: int,
        settings: GenerateSettings,
        device: str,
        check: Callable[[], None],
    ) -> None:
        draws = [np.random.default_rng(row.seed).random(row.most_new, np.float32) for row in rows]
        self._draws = torch.tensor(np.stack(draws), device=device)
        self._width, self._temperature, self._check = width, settings.temperature, check
        self._cuts = list(_cuts(settings.generator_kwargs))

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._check()
        if not self._temperature:
            return scores
        logits = scores.float() / self._temperature
        for cut in self._cuts:
            logits = cut(ids, logits)
        totals = torch.softmax(logits, -1).cumsum(-1)
        draw = 1 - self._draws[:, ids.shape[1] - self._width, None]
        chosen = torch.searchsorted(totals, draw * totals[:, -1:]).clamp(max=scores.shape[1] - 1)
        return torch.full_like(scores, -torch.inf).scatter(1, chosen, 0.0)


def _cuts(kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """Yields what takes the unlikely tokens away, in vLLM's order."""
    if kwargs.get("min_p"):
        yield transformers.MinPLogitsWarper(kwargs["min_p"])
    if (kwargs.get("top_k") or 0) > 0:
        yield transformers.TopKLogitsWarper(kwargs["top_k"])
    if (kwargs.get("top_p") or 1) < 1:
        yield transformers.TopPLogitsWarper(kwargs["top_p"])
