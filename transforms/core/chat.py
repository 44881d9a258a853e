"""Tells plain text from text that has been through a chat template."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.transforms.core import columns

# A role's marker. Decoding without special tokens, as verl's dumps do, leaves the role on a line.
_TEMPLATED = (
    r"<\|(im_start|start_header_id|user|start|header_start)\|>|<start_of_turn>|\[INST\]"
    "|<\uff5cUser\uff5c>"
    r"|(?s:^(system|user)\n.*\nassistant\n)"
)


def is_templated(texts: pa.Array) -> np.ndarray:
    return columns.to_mask(pc.match_substring_regex(texts, _TEMPLATED))
