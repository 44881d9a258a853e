"""Texts with places for a row's columns, as a judge's question and --prompt_template are."""

import re
from collections.abc import Mapping
from typing import Any

# Not the argument of a LaTeX command, as in \boxed{answer}.
_PLACE = re.compile(r"\\[a-zA-Z]++\{\w*+\}|\{\{ ?([A-Za-z_][\w.]*+) ?\}\}|\{([A-Za-z_][\w.]*+)\}")


class Places:
    """A text with `{column}` in it. Any other brace is just a brace.

    `texts` are what stands before each of the `places`, and then what follows the last.
    """

    def __init__(self, text: str) -> None:
        found = [place for place in _PLACE.finditer(text) if place[1] or place[2]]
        starts, ends = [0, *(each.end() for each in found)], [*(e.start() for e in found), None]
        self.texts = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        self.places = [place[1] or place[2] for place in found]
        self.names = list(dict.fromkeys(self.places))

    def pieces(self, values: Mapping[str, Any]) -> list[Any]:
        """Returns the texts, with the value of each place between them."""
        pairs = zip(self.places, self.texts[1:], strict=True)
        return [self.texts[0], *(piece for name, text in pairs for piece in (values[name], text))]
