"""What a user searches for: an id, or some words of a prompt."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import prompts_as_text
from rollsift.settings.flags import check

_MOST_WORDS = 2000


class Query:
    """A search: for an id if something has it, and else for its words, in any order and case."""

    def __init__(self, text: str, is_id: bool = False) -> None:
        self._is_id = is_id
        self.text = text.strip().encode(errors="replace").decode()
        self.words = list(dict.fromkeys(self.text.split()))
        check(len(self.words) <= _MOST_WORDS, f"a search takes at most {_MOST_WORDS:,} words")
        self.may_be_rollout_id = bool(re.fullmatch(r"\d+-\d+-\d+", self.text))
        self.may_be_group_id = bool(re.fullmatch(r"[0-9a-f]{8,32}", self.text))

    def __bool__(self) -> bool:
        return bool(self.words)

    def matches(self, prompts: pa.Array, ids: list[pa.Array]) -> np.ndarray:
        texts, rows = prompts_as_text(prompts), np.arange(len(prompts))
        for word in self.words:
            has = pc.match_substring(texts, word, ignore_case=True).fill_null(False)
            texts, rows = texts.filter(has), rows[columns.to_mask(has)]
        found = np.isin(np.arange(len(prompts)), rows) & (not self._is_id)
        for values in ids:
            found |= columns.to_mask(pc.equal(as_text(values), self.text))
        return found
