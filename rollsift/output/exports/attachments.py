"""The tools, the images and the template variables that belong to a prompt."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation.encoding import as_tools
from rollsift.data import arrow_types, columns, fields, schemas
from rollsift.data.conversion import from_python, to_python
from rollsift.output.exports.export import Candidates

IMAGES = "images"
_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def attachments(candidates: Candidates, rows: np.ndarray) -> dict[str, pa.Array]:
    """Returns these rows' tools, images and chat template's variables, as TRL reads them."""
    batch, found = candidates.batch, {}
    if variables := candidates.context.template_variables:
        found["chat_template_kwargs"] = from_python([variables]).take(np.zeros(len(rows), int))
    if (tools := _lookup(batch, *fields.TOOLS)) is not None:
        found["tools"] = _tools_as_json(tools.take(rows))
    if (images := images_of(batch, rows)) is not None:
        found[IMAGES] = images
    return found


def images_of(batch: pa.RecordBatch, rows: np.ndarray | None = None) -> pa.Array | None:
    """Returns a list of images for each row.

    Paths and bytes get the form that `datasets` decodes.
    """
    stored = _lookup(batch, IMAGES, "image")
    if stored is None:
        return None
    stored = stored if rows is None else stored.take(rows)
    if arrow_types.holds(stored.type, arrow_types.is_json):
        stored = from_python(list(map(_as_images, to_python(stored))))
    if arrow_types.is_list(stored.type):
        items, lengths = arrow_types.items_of(stored), arrow_types.lengths_of(stored)
    else:
        items, lengths = stored.drop_null(), columns.to_mask(stored.is_valid()).astype(np.int64)
    if arrow_types.is_text(items.type) or arrow_types.is_bytes(items.type):
        key = "path" if arrow_types.is_text(items.type) else "bytes"
        items = pa.StructArray.from_arrays([items], [key], mask=items.is_null())
    if pa.types.is_struct(items.type) and set(items.type.names) <= set(_IMAGE.names):
        items = schemas.widen(items, _IMAGE)
    return arrow_types.make_lists(items, lengths)


def _as_images(value: Any) -> list[Any]:
    """Returns a list of objects, from one image or a list, each of them a path or an object."""
    listed = value if isinstance(value, list) else [value] * (value is not None)
    objects = ({"path": item} if isinstance(item, str) else item for item in listed)
    usual = dict.fromkeys(_IMAGE.names)
    return [usual | o if isinstance(o, dict) and o.keys() <= usual.keys() else o for o in objects]


def with_features(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Tells `datasets` which column holds images."""
    if IMAGES not in batch.schema.names or batch[IMAGES].type.value_type != _IMAGE:
        return batch
    features = {"info": {"features": {IMAGES: [{"_type": "Image"}]}}}
    return batch.replace_schema_metadata({"huggingface": json.dumps(features)})


def _lookup(batch: pa.RecordBatch, *names: str) -> pa.Array | None:
    """Returns the first such column that is not empty, since TRL expects images if it is there."""
    for path in filter(None, (fields.find(batch.schema, name) for name in names)):
        values = fields.follow(batch, path)
        inner = values.type.value_type if arrow_types.is_list(values.type) else values.type
        if inner != pa.null() and path[0] not in (columns.PROMPT, columns.RESPONSE):
            return values
    return None


def _tools_as_json(tools: pa.Array) -> pa.Array:
    """Returns each row's tools as text.

    As objects, each would get the parameters of all the others.
    """
    return pa.array(map(_json_of, to_python(tools)), pa.string())


def _json_of(stored: Any) -> str | None:
    try:
        tools = as_tools(stored)
    except ValueError:  # names, and not schemas
        tools = stored
    if tools is None or isinstance(tools, str):
        return tools
    return json.dumps(tools, ensure_ascii=False, default=str)
