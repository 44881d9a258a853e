"""A message's content, which is text or a list of parts such as {"type": "image", ...}.

Parquet has no type for "either", so where a column holds both, each text becomes one text part.
Chat templates for multimodal models read that form.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns

CONTENT = "content"
TEXT_PART = pa.struct({"type": pa.string(), "text": pa.string()})


def text_parts(texts: pa.Array) -> pa.Array:
    arrays = [pa.repeat("text", len(texts)), texts.cast(pa.string())]
    return pa.StructArray.from_arrays(arrays, fields=list(TEXT_PART), mask=texts.is_null())


def lists_of_one(items: pa.Array) -> pa.Array:
    present = columns.to_numpy(items.is_valid())
    return arrow_types.make_lists(items.drop_null(), present.astype(np.int64), items.is_null())


def joined_text(content: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Lists of parts as text, and which of them held something else. Other content stays."""
    other = np.zeros(len(content), bool)
    if not arrow_types.is_list(content.type):
        return content, other
    lengths, texts = arrow_types.lengths_of(content), content.flatten()
    if pa.types.is_struct(texts.type) and "text" in texts.type.names:
        texts = pc.struct_field(texts, "text")
    texts = (
        texts.cast(pa.string()) if arrow_types.is_text(texts.type) else pa.nulls(len(texts), "str")
    )
    other[arrow_types.places_of(lengths)[0][columns.to_numpy(texts.is_null())]] = True
    lists = arrow_types.make_lists(texts.fill_null(""), lengths, content.is_null())
    return pc.binary_join(lists, ""), other
