"""Applies the quality bounds."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.transforms.core import fields
from rollsift.transforms.core.ledger import Sieve
from rollsift.transforms.core.numeric import as_floats
from rollsift.transforms.core.reasons import Reason
from rollsift.transforms.core.schemas import as_text
from rollsift.transforms.core.tally import Tally
from rollsift.transforms.formats.layout import Layout


def apply_bounds(sieve: Sieve, layout: Layout, moved: Mapping[fields.Path, fields.Path]) -> Tally:
    """`moved` says where the columns of the layout are that have been renamed."""
    scores = {}
    for path in dict.fromkeys(bound.path for bound in layout.bounds):
        stored = fields.follow(sieve.batch, moved.get(path, path))
        scores[path] = as_floats(stored)
        bad = ~np.isfinite(scores[path])
        if bad.any():
            shown = pc.utf8_slice_codeunits(as_text(stored).cast(pa.string()).fill_null(""), 0, 40)
            detail = pc.binary_join_element_wise(f"{'.'.join(path)} is '", shown, "'", "")
            sieve.reject(bad, Reason.BAD_SCORE, detail)
    for path, limit, is_least in layout.bounds:
        outside = scores[path] < limit if is_least else scores[path] > limit
        detail = f"{'.'.join(path)} is {'below' if is_least else 'above'} {limit}"
        sieve.reject(outside, Reason.SCORE_OUT_OF_RANGE, detail)
    return Tally()
