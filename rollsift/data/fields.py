"""Finds columns by the names that users give them."""

import difflib
import functools
import json
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns
from rollsift.errors import UserError

Path = tuple[str, ...]  # a column's name, then the names that lead into its nested value

USUAL_NAMES = {
    "prompt": (
        *("prompt", "prompts", "caption", "question", "problem", "input", "instruction"),
        *("prompt_ids", "messages", "text", "body.messages", "body.prompt"),
    ),
    "response": (
        *("response", "completion", "output", "generation", "response_ids"),
        *("responses", "completions", "generations"),
    ),
    "prompt_id": ("prompt_id", "videoID", "custom_id"),
    "ground_truth": (
        *("reward_model.ground_truth", "ground_truth", "gts"),
        *("expected_answer", "answer", "solution"),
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

# What a multimodal prompt refers to, as verl and ms-swift name it.
MEDIA = ("images", "videos", "audios")


@functools.lru_cache(4096)
def normalise(name: str) -> str:
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def find(fields: Iterable[pa.Field], name: str) -> Path | None:
    """Ignores case, takes a space or a hyphen for an underscore, and follows dots."""
    fields = list(fields)
    wanted = normalise(name)
    matches = [f for f in fields if f.name == name]
    matches += [f for f in fields if wanted in (normalise(f.name), _original_name(f))]
    if matches:
        return (matches[0].name,)
    for field in fields:
        head = normalise(field.name) + "."
        if wanted.startswith(head) and pa.types.is_struct(field.type):
            rest = find(field.type, wanted[len(head) :])
            if rest:
                return (field.name, *rest)
    return None


def _original_name(field: pa.Field) -> str | None:
    name = (field.metadata or {}).get(columns.ORIGINAL_NAME)
    return name and normalise(name.decode())


def find_any(schema: pa.Schema, names: Iterable[str], taken: Collection[Path] = ()) -> Path | None:
    found = (find(schema, name) for name in names)
    return next((path for path in found if path and path not in taken), None)


def copy_marks(paths: Iterable[Path]) -> dict[bytes, bytes]:
    """Notes on a field's working column where its values came from."""
    return {columns.COPY_OF + json.dumps(path).encode(): b"" for path in paths}


def copied_from(field: pa.Field) -> list[Path]:
    marks = (key for key in field.metadata or () if key.startswith(columns.COPY_OF))
    return [tuple(json.loads(key.removeprefix(columns.COPY_OF))) for key in marks]


def follow(batch: pa.RecordBatch, path: Path) -> pa.Array:
    return reach(columns.optional(batch, path[0]), path[1:])


def reach(array: pa.Array, path: Path) -> pa.Array:
    for name in path:
        if not pa.types.is_struct(array.type) or array.type.get_field_index(name) < 0:
            return pa.nulls(len(array))
        array = pc.struct_field(array, array.type.get_field_index(name))
    return array


def lookup(batch: pa.RecordBatch, name: str) -> pa.Array | None:
    path = find(batch.schema, name)
    return follow(batch, path) if path else None


def require(batch: pa.RecordBatch, name: str, flag: str) -> pa.Array:
    found = lookup(batch, name)
    if found is not None:
        return found
    if is_blank(batch):
        return pa.nulls(0)
    raise UserError(f"the rollouts have {no_column(batch.schema, name, flag)}")


def is_blank(batch: pa.RecordBatch) -> bool:
    """True of the batch that stands for input with no rows, whose columns nobody knows."""
    names = batch.schema.names
    return (
        not batch.num_rows
        and columns.RESPONSE in names
        and batch[columns.RESPONSE].type == pa.null()
    )


def input_names(schema: pa.Schema) -> list[str]:
    """The columns as the user's files name them."""
    theirs = [f for f in schema if not columns.marked(f, columns.OURS)]
    return [(f.metadata or {}).get(columns.ORIGINAL_NAME, f.name.encode()).decode() for f in theirs]


def no_column(schema: pa.Schema, name: str, flag: str) -> str:
    names = input_names(schema) or columns.visible(schema)
    near = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return f"no column {name!r} for {flag}.{hint} The columns are: {', '.join(names)}"
