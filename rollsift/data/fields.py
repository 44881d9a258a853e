"""Finds columns by the names that users give them."""

import difflib
import functools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, sizes
from rollsift.data.arrow_types import Path, holds, is_json
from rollsift.data.conversion import from_python, to_python
from rollsift.errors import UserError

ANY_KEY = columns.HAS_KEY + b"[]"  # there are too many to list

USUAL_NAMES = {
    "prompt": (
        *("prompt", "prompts", "caption", "question", "problem", "input", "instruction"),
        *("prompt_ids", "messages", "text", "body.messages", "body.prompt"),
        *("conversations", "body.input", "params.messages", "responses_create_params.input"),
        "input_prompt",
    ),
    "response": (
        *("response", "completion", "output", "generation", "response_ids"),
        *("responses", "completions", "generations", "output_response"),
    ),
    "prompt_id": ("prompt_id", "videoID", "custom_id"),
    "ground_truth": (
        *("reward_model.ground_truth", "ground_truth", "gts"),
        *("expected_answer", "answer", "solution"),
        *("reward_spec.ground_truth", "env_extras.reward_spec.ground_truth"),
        *("env_extras.reward_model.ground_truth", "answerKey"),
    ),
    "data_source": ("data_source",),
    "extra_info": ("extra_info",),
    "clarity": ("clarity_score",),
    "aesthetic": ("aesthetic_score",),
}

# The fields that later stages need, and the working columns that hold them.
CARRIED = {
    "prompt_id": columns.PROMPT_ID,
    "ground_truth": columns.GROUND_TRUTH,
    "data_source": columns.DATA_SOURCE,
    "extra_info": columns.EXTRA_INFO,
}

CHATS = ("messages", "conversations")  # a whole conversation, the response included
# A picture or a clip is the response where there is no other.
SAMPLES = ("image", "video", "path", "image_path", "video_path", "file_name", "filename")
# A prompt's tools: in a data set, a batch job's requests, NeMo Gym's files and verifiers'.
TOOLS = (
    *("tools", "body.tools", "params.tools", "responses_create_params.tools"),
    *("tool_defs", "oai_tools", "info.oai_tools"),
)
# What a multimodal prompt refers to, as verl and ms-swift name it.
MEDIA = ("images", "videos", "audios")


@functools.lru_cache(4096)
def normalise(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def find(fields: Iterable[pa.Field], name: str) -> Path | None:
    """Returns the path of the field that a user's name means, or None.

    Ignores case, takes a space or a hyphen for an underscore, and follows dots.
    """
    if isinstance(fields, pa.Schema):
        return _find_in_schema(fields.serialize().to_pybytes(), name)
    fields = list(fields)
    wanted = normalise(name)
    matches = [f for f in fields if f.name == name]
    matches += [f for f in fields if wanted in (normalise(f.name), _original_name(f))]
    if matches:
        return (matches[0].name,)
    for field in fields:
        head = normalise(field.name) + "."
        if wanted.startswith(head):
            inner = name.strip()[len(head) :]
            rest = find(field.type, inner) if pa.types.is_struct(field.type) else None
            if rest := rest or _find_in_json(field, inner):
                return (field.name, *rest)
    return None


@functools.lru_cache(4096)
def _find_in_schema(serialized: bytes, name: str) -> Path | None:
    """Caches `find`, since every batch asks for the same dozens of names.

    The key is the serialised schema, since the equality of schemas ignores marks.
    """
    return find(list(pa.ipc.read_schema(pa.py_buffer(serialized))), name)


def _find_in_json(field: pa.Field, name: str) -> Path | None:
    found = [p for p in _marked_paths(field, columns.HAS_KEY) if _is_spelled(p, name)]
    exactly = tuple(name.split("."))
    if exactly in found or (not found and columns.marked(field, ANY_KEY)):
        return exactly
    return min(found, default=None)


def _is_spelled(path: Path, name: str) -> bool:
    return normalise(".".join(path)) == normalise(name)


def noting_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Marks the keys that a sample's JSON has, which its type does not show, for `find`."""
    for field in batch.schema:
        if is_json(field.type) or (pa.types.is_struct(field.type) and holds(field.type, is_json)):
            seen = Counter(path for value in to_python(batch[field.name]) for path in _keys(value))
            marks = _path_marks(columns.HAS_KEY, dict(seen.most_common(sizes.MOST_KEYS)))
            more = {ANY_KEY: b""} if len(seen) > sizes.MOST_KEYS else {}
            batch = columns.mark(batch, field.name, marks | more)
    return batch


def key_marks(kinds: Iterable[pa.DataType]) -> dict[bytes, bytes]:
    """Returns the same marks, for objects that are about to become JSON."""
    return _path_marks(columns.HAS_KEY, (path for kind in kinds for path in _keys(_outline(kind))))


def _outline(kind: pa.DataType) -> dict[str, Any]:
    return {f.name: _outline(f.type) for f in kind} if pa.types.is_struct(kind) else {}


def _keys(value: Any, path: Path = ()) -> Iterator[Path]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from _keys(inner, (*path, key))


def _original_name(field: pa.Field) -> str | None:
    name = (field.metadata or {}).get(columns.ORIGINAL_NAME)
    return name and normalise(name.decode())


def find_any(schema: pa.Schema, names: Iterable[str], taken: Collection[Path] = ()) -> Path | None:
    serialized = schema.serialize().to_pybytes()
    found = (_find_in_schema(serialized, name) for name in names)
    return next((path for path in found if path and path not in taken), None)


def copy_marks(paths: Iterable[Path]) -> dict[bytes, bytes]:
    """Notes on a field's working column where its values came from."""
    return _path_marks(columns.COPY_OF, paths)


def copied_from(field: pa.Field) -> list[Path]:
    return _marked_paths(field, columns.COPY_OF)


def _path_marks(prefix: bytes, paths: Iterable[Path]) -> dict[bytes, bytes]:
    return {prefix + json.dumps(path).encode(): b"" for path in paths}


def _marked_paths(field: pa.Field, prefix: bytes) -> list[Path]:
    marks = (key for key in field.metadata or () if key.startswith(prefix))
    return [tuple(json.loads(key.removeprefix(prefix))) for key in marks]


def follow(batch: pa.RecordBatch, path: Path) -> pa.Array:
    return reach(columns.optional(batch, path[0]), path[1:])


def reach(array: pa.Array, path: Path) -> pa.Array:
    for depth, name in enumerate(path):
        if is_json(array.type):
            return from_python([dig(value, path[depth:]) for value in to_python(array)])
        if not pa.types.is_struct(array.type) or array.type.get_field_index(name) < 0:
            return pa.nulls(len(array))
        array = pc.struct_field(array, array.type.get_field_index(name))
    return array


def dig(value: Any, path: Path) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def lookup(batch: pa.RecordBatch, name: str) -> pa.Array | None:
    path = find(batch.schema, name)
    return follow(batch, path) if path else None


def present(batch: pa.RecordBatch, *names: str) -> list[tuple[str, pa.Array]]:
    """Returns each column that has one of these names, however its file spelled it."""
    # Generated images may be the response, under that name.
    schema = batch.schema
    there = [name for name in names if find(schema, name)]
    others = [field for field in schema if field.name != columns.RESPONSE] if there else []
    return [(name, batch[f.name]) for name in there for f in others if find([f], name)]


def require(batch: pa.RecordBatch, name: str, flag: str) -> pa.Array:
    found = lookup(batch, name)
    if found is not None:
        return found
    if is_blank(batch):
        return pa.nulls(0)
    raise UserError(f"the rollouts have {no_column(batch.schema, name, flag)}")


def is_blank(batch: pa.RecordBatch) -> bool:
    """Returns whether the batch stands for input with no rows, whose columns nobody knows."""
    names = batch.schema.names
    return (
        not batch.num_rows
        and columns.RESPONSE in names
        and batch[columns.RESPONSE].type == pa.null()
    )


def input_names(schema: pa.Schema) -> list[str]:
    """Returns the columns as the user's files name them."""
    theirs = [f for f in schema if not columns.marked(f, columns.OURS)]
    return [(f.metadata or {}).get(columns.ORIGINAL_NAME, f.name.encode()).decode() for f in theirs]


def no_column(schema: pa.Schema, name: str, flag: str) -> str:
    names = input_names(schema) or columns.visible(schema)
    near = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return f"no column {name!r} for {flag}.{hint} The columns are: {', '.join(names)}"
