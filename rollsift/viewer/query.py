"""What a user searches for: an id, or some words."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import prompts_as_text
from rollsift.settings.flags import check

_MOST_WORDS, _LONGEST = 2000, 20_000
_QUOTES, _APOSTROPHES = '"\u201c\u201d\u201e', "'\u2018\u2019\u02bc"
# Characters that a keyboard has one key for.
_ALIKE = {
    each: f"[{alike}]"
    for alike in (_QUOTES, _APOSTROPHES, "-\u2010\u2011\u2013\u2014\u2212")
    for each in alike
}
_SPACE = "[\\s\u00a0\u2009\u202f\u3000]+"
_TERM = re.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}](?!\S)|(\S+)")


class Query:
    """A search: for an id if something has it, and else for its words, in any order and case.

    Words in quotes must stand together. `patterns` mean the same to Python, Arrow and DuckDB.
    """

    def __init__(self, text: str, is_id: bool = False) -> None:
        self._is_id = is_id
        self.text = text.strip().encode(errors="replace").decode()
        check(
            len(self.text) <= _LONGEST and len(set(self.text.split())) <= _MOST_WORDS,
            f"a search takes at most {_MOST_WORDS:,} words and {_LONGEST:,} characters",
        )
        terms = (phrase.split() or [word] for phrase, word in _TERM.findall(self.text))
        self.patterns = list(dict.fromkeys(filter(None, map(_pattern_of, terms))))
        self.may_be_rollout_id = bool(re.fullmatch(r"[0-9]+-[0-9]+-[0-9]+", self.text))
        self.may_be_group_id = bool(re.fullmatch(r"[0-9a-f]{8,32}", self.text))

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def matches(self, prompts: pa.Array, ids: list[pa.Array]) -> np.ndarray:
        """Returns which rows have its words in their prompt, or it as one of their ids."""
        found = self.is_in(prompts_as_text(prompts)) & (not self._is_id)
        for values in ids:
            found |= self.equals(values)
        return found

    def equals(self, ids: pa.Array) -> np.ndarray:
        return columns.to_mask(pc.equal(as_text(ids), self.text))

    def is_in(self, texts: pa.Array) -> np.ndarray:
        """Returns which texts have all of its words."""
        found, rows = np.zeros(len(texts), bool), np.arange(len(texts))
        for pattern in self.patterns:
            has = pc.match_substring_regex(texts, pattern, ignore_case=True).fill_null(False)
            texts, rows = texts.filter(has), rows[columns.to_mask(has)]
            if not len(rows):
                break
        found[rows] = True
        return found


def id_columns(schema: pa.Schema) -> list[str]:
    """Returns the names of the user's columns of ids, such as `id`, `uid` and `task_id`."""
    return [
        field.name
        for field in schema
        if re.fullmatch(r"(.*_|uu?)?id", fields.normalise(field.name))
        and field.name in columns.visible(schema)
        and field.name not in (columns.ROLLOUT_ID, columns.GROUP_ID)
        and (arrow_types.is_text(field.type) or pa.types.is_integer(field.type))
    ]


def _pattern_of(words: list[str]) -> str:
    return _SPACE.join("".join(_ALIKE.get(c) or re.escape(c) for c in word) for word in words)
