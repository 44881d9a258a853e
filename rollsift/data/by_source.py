"""Figures for each data source, of bounded size however many sources there are.

Only the first sources by name are kept. Unlike the largest, these are also among the first of
every batch that has them, so their figures are complete.
"""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data.conversion import as_text

V = TypeVar("V")
_LONGEST_NAME = 300


@dataclass(frozen=True)
class BySource(Generic[V]):
    """A figure for each of the first `limit` data sources."""

    limit: int
    figures: dict[str, V]

    def __add__(self, other: "BySource[V]") -> "BySource[V]":
        both: dict[str, Any] = dict(self.figures)
        for name, figure in other.figures.items():
            both[name] = both[name] + figure if name in both else figure
        return BySource(self.limit, {name: both[name] for name in sorted(both)[: self.limit]})


def rank_sources(sources: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns the distinct names in order, and each row's place among them.

    No source is named "".
    """
    if sources.null_count == len(sources):
        return np.zeros(len(sources), np.int64), pa.array([""][: len(sources)], pa.string())
    encoded = pc.dictionary_encode(as_text(sources).fill_null(""))
    names = pc.dictionary_encode(pc.utf8_slice_codeunits(encoded.dictionary, 0, _LONGEST_NAME))
    order = pc.sort_indices(names.dictionary).to_numpy()
    ranks = order.argsort()[names.indices.to_numpy()]
    return ranks[encoded.indices.to_numpy()], names.dictionary.take(order)
