"""Replaces the prompts of a batch that are too long or cannot be encoded."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from rollsift.curation.sampling import Attempts
from rollsift.data.columns import PROMPT_IDS, PROMPT_LENGTH
from rollsift.data.reasons import Reason
from rollsift.errors import RunError
from rollsift.settings.prompts import PromptSettings
from rollsift.trainer.tokenizing import Row, Tokens, check_rows


class Resampler:
    """A function that replaces a batch's prompts that are too long or cannot be encoded.

    Its `rejected` counts them by reason.

    Args:
        backup: rows, or lists of rows, from which the replacements are taken.
        tokenizer: a tokenizer, or its name.
        max_prompt_length: the most tokens in a prompt.
        truncation: "delete" replaces a longer prompt; "left" or "right" cuts it on that side.
        max_resample_rounds: try at most so many more prompts for each one that is wanted.

    Example:
        rows = Resampler(backup, "gpt2", max_prompt_length=512)(rows)
    """

    def __init__(
        self,
        backup: Iterable[Row | Sequence[Row]],
        tokenizer: Any,
        max_prompt_length: int | None = None,
        *,
        truncation: str = "delete",
        max_resample_rounds: int = 10,
    ) -> None:
        self._how = PromptSettings(
            max_prompt_length=max_prompt_length,
            truncation=truncation,
            max_resample_rounds=max_resample_rounds,
        )
        self._tokens = Tokens(tokenizer)
        self._backup = chain.from_iterable(
            [item] if isinstance(item, Mapping) else item for item in backup
        )
        self.rejected: Counter[str] = Counter()

    def __call__(self, batch: Sequence[Row]) -> list[dict[str, Any]]:
        """Returns as many valid rows, as copies with `prompt_ids` and `prompt_length`."""
        valid: dict[int, dict[str, Any]] = {}
        how, limit, cause = self._how, self._how.max_prompt_length, ""
        attempts = Attempts(len(batch), how.max_resample_rounds)
        rows, gaps = batch, list(range(len(batch)))
        while rows:
            check_rows(rows)
            for gap, row, (ids, error) in zip(gaps, rows, self._tokens.prompts(rows), strict=False):
                if ids and (fitted := self._tokens.fit(ids, row, limit, how.truncation)):
                    valid[gap] = {**row, PROMPT_IDS: list(fitted), PROMPT_LENGTH: len(fitted)}
                    attempts.valid += 1
                    continue
                reason = (Reason.TOO_LONG if ids else Reason.ENCODE_FAILED).value
                attempts.failed[reason] += 1
                self.rejected[reason] += 1
                cause = cause or (f". A prompt cannot be encoded: {error}" if error else "")
            gaps = [gap for gap in gaps if gap not in valid]
            rows = list(islice(self._backup, attempts.room))
        if gaps:
            why = attempts.shortfall("backup", "Give a longer backup", dashes="")
            raise RunError(f"the batch's size is {len(batch):,}, but {why}{cause}")
        return [valid[place] for place in range(len(batch))]
