"""Reads the lists that were saved as text, as a table's are in CSV: in JSON, or by `repr`."""

import ast
import dataclasses
import re
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import arrow_types, columns, fields, sizes
from rollsift.data.conversion import from_python, to_python
from rollsift.readers.chat_forms import is_message
from rollsift.readers.jsonl.values import depth_of
from rollsift.readers.layout import SEVERAL_RESPONSES, Layout

_SEVERAL = (*SEVERAL_RESPONSES, "response_ids", "prompt_ids")
_ROWS_TO_TELL = 100
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# NumPy prints no commas, and without them Python would join the texts into one.
_VALUE = re.compile(rf"""({_STRING}|[\]}}]|[\w.+-]++)(\s++(?=['"\[{{\w.-]))?""", re.DOTALL)


def with_stored_lists(layout: Layout, sample: pa.RecordBatch) -> Layout:
    """Finds the chats, and the responses under a plural name with the lists beside those.

    A single response that looks like a list is what the model wrote, and stays text.
    """
    head, found = sample[:_ROWS_TO_TELL], []
    main = {path[0] for name, path in layout.paths.items() if name in ("prompt", "response")}
    for name in main:
        is_several = fields.normalise(name) in _SEVERAL
        if (lists := _lists_in(head[name])) and (is_several or _are_chats(lists)):
            found.append(name)
    if any(fields.normalise(name) in SEVERAL_RESPONSES for name in found):
        others = set(columns.visible(head.schema)) - {path[0] for path in layout.paths.values()}
        found += [name for name in others if _lists_in(head[name])]
    return dataclasses.replace(layout, stored_lists=tuple(sorted(found)))


def _lists_in(values: pa.Array) -> list[list[Any]]:
    """Returns none unless most of the texts are lists."""
    if not arrow_types.is_text(values.type) or not pc.any(pc.starts_with(values, "[")).as_py():
        return []
    texts = list(filter(None, to_python(values)))
    lists = [found for found in map(_parsed, texts) if found is not None]
    return lists if 2 * len(lists) > len(texts) else []


def _are_chats(lists: list[list[Any]]) -> bool:
    return any(lists) and all(is_message(item) for chat in lists for item in chat)


def parse(batch: pa.RecordBatch, layout: Layout) -> tuple[pa.RecordBatch, pa.Array]:
    """Returns the batch with its lists, and what is wrong with each row."""
    faults: list[str | None] = [None] * batch.num_rows
    for name in layout.stored_lists:
        if name not in batch.schema.names or not arrow_types.is_text(batch[name].type):
            continue
        texts = to_python(batch[name])
        lists = [_parsed(text) if text else None for text in texts]
        for row, text in enumerate(texts):
            if text and lists[row] is None:
                faults[row] = f"{name!r} holds no list, as the other rows do: {text[:200]}"
        at = batch.schema.get_field_index(name)
        batch = batch.set_column(at, name, from_python(lists, floats=True))
    return batch, pa.array(faults, pa.string())


def _parsed(text: str) -> list[Any] | None:
    try:
        try:
            found = orjson.loads(text)
        except orjson.JSONDecodeError:
            found = orjson.loads(orjson.dumps(ast.literal_eval(_VALUE.sub(_as_python, text))))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return found if type(found) is list and depth_of(found) < sizes.DEEPEST else None


def _as_python(value: re.Match[str]) -> str:
    return ("None" if value[1] == "nan" else value[1]) + ", " * bool(value[2])
