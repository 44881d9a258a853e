"""Turns a list of rows into tensors on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rollsift.data import columns
from rollsift.data.chat import is_templated
from rollsift.errors import UserError
from rollsift.settings.flags import check
from rollsift.trainer.tokenizing import Row, Tokens, check_rows, prompt_of


class PromptCollator:
    """A `collate_fn` that encodes prompts, and pads them on the left to one length.

    Args:
        tokenizer: a tokenizer, or its name.
        max_prompt_length: the exact length. A longer prompt is cut.
        truncation: the side that is cut. By default a chat's left, which keeps the cue to answer,
            and plain text's right.
        pad_token_id: the padding, if it is not the tokenizer's.

    Example:
        DataLoader(dataset, batch_size=None, collate_fn=PromptCollator("gpt2", 512))
    """

    def __init__(
        self,
        tokenizer: Any,
        max_prompt_length: int,
        *,
        truncation: str | None = None,
        pad_token_id: int | None = None,
    ) -> None:
        _check_lengths(truncation, max_prompt_length=max_prompt_length)
        self._tokens = Tokens(tokenizer, pad_token_id)
        self._length, self._truncation = max_prompt_length, truncation

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        ids, mask, cut = _prompts(rows, self._tokens, self._length, self._truncation)
        return _batch(rows, input_ids=ids, attention_mask=mask, truncated=cut)


class RolloutCollator:
    """A `collate_fn` that makes a training step's tensors: ids, masks, rewards and advantages.

    Args:
        tokenizer: a tokenizer, or its name. Rows that have all their ids need none.
        max_prompt_length: the prompts' exact length, padded on the left. By default the longest's.
        max_response_length: the responses', padded and cut on the right.
        truncation: the side on which a prompt is cut, as for `PromptCollator`.
        pad_token_id: the padding, if it is not the tokenizer's.

    Example:
        DataLoader(dataset, batch_size=None, collate_fn=RolloutCollator("gpt2"))
    """

    def __init__(
        self,
        tokenizer: Any = None,
        *,
        max_prompt_length: int | None = None,
        max_response_length: int | None = None,
        truncation: str | None = None,
        pad_token_id: int | None = None,
    ) -> None:
        _check_lengths(
            truncation, max_prompt_length=max_prompt_length, max_response_length=max_response_length
        )
        self._tokens, self._truncation = Tokens(tokenizer, pad_token_id), truncation
        self._prompt_length, self._response_length = max_prompt_length, max_response_length

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        prompts, prompt_mask, cut = _prompts(
            rows, self._tokens, self._prompt_length, self._truncation
        )
        made = []
        for number, row in enumerate(rows):
            for name in (columns.GROUP_ID, columns.REWARD, columns.ADVANTAGE):
                check(row.get(name) is not None, f"{_name(rows, number)} has no {name}")
            try:
                made.append(self._tokens.response(row))
            except UserError as error:
                raise _unusable("response", rows, number, str(error)) from None
        lengths = np.array([len(response.ids) for response in made])
        width = self._response_length or int(lengths.max(initial=1))
        responses = np.full((len(rows), width), self._tokens.filler, np.int64)
        chosen = np.zeros_like(responses)
        scores = np.array([row[columns.REWARD] for row in rows], np.float32)
        rewards = np.zeros(responses.shape, np.float32)
        for number, (ids, mask) in enumerate(made):
            length = min(len(ids), width)
            responses[number, :length], chosen[number, :length] = ids[:length], mask[:length]
            # On a tool's token the loss would mask the reward away.
            own = np.flatnonzero(chosen[number])
            if length:
                rewards[number, own[-1] if len(own) else length - 1] = scores[number]
        attended = np.hstack([prompt_mask, np.arange(width) < lengths[:, None]])
        groups: dict[Any, int] = {}
        return _batch(
            rows,
            input_ids=np.hstack([prompts, responses]),
            attention_mask=attended,
            position_ids=np.maximum(attended.cumsum(1) - 1, 0),
            prompt_ids=prompts,
            response_ids=responses,
            response_mask=chosen,
            token_level_rewards=rewards,
            scores=scores,
            advantages=np.array([row[columns.ADVANTAGE] for row in rows], np.float32),
            group=np.array([groups.setdefault(r[columns.GROUP_ID], len(groups)) for r in rows]),
            truncated=cut | (lengths > width),
        )


def _check_lengths(truncation: str | None, **lengths: int | None) -> None:
    check(truncation in (None, "left", "right"), f"truncation is left or right, not {truncation!r}")
    for name, length in lengths.items():
        check(length is None or length >= 1, f"{name} must be at least 1, not {length}")


def _prompts(
    rows: Sequence[Row], tokens: Tokens, width: int | None, truncation: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the prompts' padded ids, their mask, and which were cut."""
    check_rows(rows)
    encoded = []
    for number, (ids, error) in enumerate(tokens.prompts(rows)):
        if ids is None:
            raise _unusable("prompt", rows, number, error)
        encoded.append(ids)
    lengths = np.array([len(ids) for ids in encoded])
    width = width or int(lengths.max(initial=1))
    padded = np.full((len(rows), width), tokens.filler, np.int64)
    for number, ids in enumerate(encoded):
        if len(ids) > width:
            side = truncation or _side_to_cut(prompt_of(rows[number]))
            ids = tokens.fit(ids, rows[number], width, side) or []
        padded[number, -len(ids) :] = ids
    mask = np.arange(width) >= width - lengths[:, None]
    return padded, mask.astype(np.int64), lengths > width


def _side_to_cut(prompt: Any) -> str:
    is_plain = isinstance(prompt, str) and not is_templated(pa.array([prompt]))[0]
    return "right" if is_plain else "left"


def _name(rows: Sequence[Row], number: int) -> str:
    if rows[number].get(columns.ROLLOUT_ID):
        return f"rollout {rows[number][columns.ROLLOUT_ID]}"
    return f"row {number} of the batch ({str(prompt_of(rows[number]))[:80]})"


def _unusable(part: str, rows: Sequence[Row], number: int, cause: str | None) -> UserError:
    return UserError(f"the {part} of {_name(rows, number)} cannot be encoded: {cause}")


def _batch(rows: Sequence[Row], **arrays: np.ndarray) -> dict[str, Any]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()} | {"rows": list(rows)}
