"""Replaces the prompts of a batch that are too long or cannot be encoded."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from rollsift.errors import RunError
from rollsift.trainer.tokenizing import Row, Tokens, check_rows
from rollsift.transforms.core.columns import PROMPT_IDS, PROMPT_LENGTH
from rollsift.transforms.core.encoding import fit
from rollsift.transforms.core.prompt_settings import PromptSettings
from rollsift.transforms.core.reasons import Reason


class Resampler:
    """`backup` gives rows, or lists of rows. `rejected` counts the failed ones by reason."""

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
        """As many valid rows, as copies with `prompt_ids` and `prompt_length`."""
        valid: dict[int, dict[str, Any]] = {}
        failed: Counter[str] = Counter()
        budget, cause = len(batch) * (self._how.max_resample_rounds + 1), ""
        rows, gaps = batch, list(range(len(batch)))
        while rows:
            check_rows(rows)
            for gap, row, (ids, error) in zip(gaps, rows, self._tokens.prompts(rows), strict=False):
                if ids and (fitted := fit(ids, self._how.max_prompt_length, self._how.truncation)):
                    valid[gap] = {**row, PROMPT_IDS: list(fitted), PROMPT_LENGTH: len(fitted)}
                    continue
                reason = (Reason.TOO_LONG if ids else Reason.ENCODE_FAILED).value
                failed[reason] += 1
                self.rejected[reason] += 1
                cause = cause or (f" A prompt cannot be encoded: {error}." if error else "")
            budget -= len(rows)
            gaps = [gap for gap in gaps if gap not in valid]
            rows = list(islice(self._backup, min(len(gaps), budget)))
        if gaps:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in failed.items())
            advice = ["Give a longer backup" if budget else "Raise max_resample_rounds"]
            advice += ["raise max_prompt_length", "set truncation"] * (Reason.TOO_LONG in failed)
            raise RunError(
                f"the {'backup' if budget else 'budget'} ran out with {len(valid):,} of "
                f"{len(batch):,} prompts valid: {len(valid) + failed.total():,} were tried, and "
                f"{failed.total():,} failed ({reasons}).{cause} {', or '.join(advice)}"
            )
        return [valid[place] for place in range(len(batch))]
