"""Decides which column of a file serves which field."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from rollsift.curation.bounds import Bound
from rollsift.data import arrow_types, columns, fields
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.fields import USUAL_NAMES, Path
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.readers import batch_results
from rollsift.settings.read import ReadSettings

_SCORES = ("clarity", "aesthetic")
_SHARED_BY_A_JOIN = (PROMPT, *fields.CARRIED)


@dataclass(frozen=True)
class Layout:
    """Where a file has each field, and how its records become rows."""

    origin: str  # the file, as messages name it
    kind: Kind
    joined: bool  # with files of the other kind, which may hold some of the fields
    paths: dict[str, Path]
    bounds: tuple[Bound, ...]
    last_turn: bool  # the response is the last of the messages at its path
    absent: dict[str, str]  # for each flag that a join's other side has to satisfy, the complaint
    pad: int | None
    split: tuple[str, ...] = ()  # lists that hold one item for each response
    batch_results: bool = False  # the responses are the choices in the object at their path
    strips_prompts: bool = False
    spelling: Mapping[str, str] = field(default_factory=dict)  # of columns, by earlier files


def names_in_use(settings: ReadSettings) -> set[str]:
    """Every name under which the run might look for a column."""
    flagged = (getattr(settings, f"{name}_field") for name in USUAL_NAMES)
    names = chain(*USUAL_NAMES.values(), filter(None, flagged), settings.min, settings.max)
    return set(map(fields.normalise, names))


def find_layout(
    file: str, schema: pa.Schema, kind: Kind, settings: ReadSettings, joined: bool
) -> Layout:
    bounded = kind == Kind.PROMPT or not joined
    wanted = [name for name in USUAL_NAMES if name != RESPONSE or kind == Kind.ROLLOUT]
    wanted = [name for name in wanted if bounded or name not in _SCORES]
    paths, absent = _flagged(file, schema, wanted, settings, joined)
    flagged = set(paths)
    for name in wanted:
        path = fields.find_any(schema, USUAL_NAMES[name], paths.values())
        if path and name not in paths:
            paths[name] = path

    messages = fields.find(schema, "messages")
    last_turn = kind == Kind.ROLLOUT and RESPONSE not in paths and messages is not None
    if last_turn and messages:
        paths[RESPONSE] = messages
    if kind == Kind.ROLLOUT:
        _need(file, schema, paths, RESPONSE)
    results = paths.get(RESPONSE) == (batch_results.ANSWER,) and batch_results.are_results(schema)
    if results and not joined and PROMPT not in paths:
        raise UserError(
            f"{file} holds the results of a batch job, which have no prompts. "
            "Give the job's request file as --prompts"
        )
    if not (joined and kind == Kind.ROLLOUT and "prompt_id" in paths):
        _need(file, schema, paths, PROMPT)
    if PROMPT not in flagged:
        _check_one_candidate(file, schema, paths)

    bounds = tuple(_bounds(file, schema, paths, settings)) if bounded else ()
    in_use = {n: p for n, p in paths.items() if n not in _SCORES or p in (b.path for b in bounds)}
    pad = settings.pad_token_id
    return Layout(file, kind, joined, in_use, bounds, last_turn, absent, pad, batch_results=results)


def _flagged(
    file: str, schema: pa.Schema, wanted: list[str], settings: ReadSettings, joined: bool
) -> tuple[dict[str, Path], dict[str, str]]:
    """The columns that flags name, and the complaints about those that the file lacks."""
    paths: dict[str, Path] = {}
    absent: dict[str, str] = {}
    for name in wanted:
        column, flag = getattr(settings, f"{name}_field"), f"--{name}_field"
        if column is None:
            continue
        path = fields.find(schema, column)
        if path is None:
            absent[flag] = f"{file} has {fields.no_column(schema, column, flag)}"
            if not (joined and name in _SHARED_BY_A_JOIN):
                raise UserError(absent[flag])
        elif path in paths.values():
            raise UserError(f"{flag} names {column!r}, which another flag has taken already")
        else:
            paths[name] = path
    return paths, absent


def _need(file: str, schema: pa.Schema, paths: dict[str, Path], name: str) -> Path:
    if name not in paths:
        raise UserError(
            f"{file} has no {name} column. Name it with --{name}_field. "
            f"The columns are: {', '.join(schema.names)}"
        )
    return paths[name]


def _bounds(
    file: str, schema: pa.Schema, paths: dict[str, Path], settings: ReadSettings
) -> Iterator[Bound]:
    for name in _SCORES:
        if (least := getattr(settings, f"min_{name}")) is not None:
            yield Bound(_need(file, schema, paths, name), least, True)
    for flag, limits in (("--min", settings.min), ("--max", settings.max)):
        for column, limit in limits.items():
            path = fields.find(schema, column)
            if path is None:
                raise UserError(f"{file} has {fields.no_column(schema, column, flag)}")
            yield Bound(path, limit, flag == "--min")


def _check_one_candidate(file: str, schema: pa.Schema, paths: dict[str, Path]) -> None:
    others = [path for name, path in paths.items() if name != PROMPT]
    both = [fields.find_any(schema, [name], others) for name in ("instruction", "input")]
    if all(both) and paths.get(PROMPT) in both:
        raise UserError(
            f"{file} has both 'instruction' and 'input'. Choose the prompt with --prompt_field"
        )


def is_chat(kind: pa.DataType) -> bool:
    return arrow_types.is_messages(kind) and {"role", "content"} <= set(kind.value_type.names)


def holds_several(kind: pa.DataType) -> bool:
    """Whether a response column of this type has one rollout for each item."""
    return (
        arrow_types.is_list(kind)
        and not arrow_types.is_token_ids(kind)
        and not arrow_types.is_messages(kind)
    )


def parallel_lists(sample: pa.RecordBatch, layout: Layout) -> dict[str, bool]:
    """For each list that might be split with the responses, whether it is as long in every row."""
    if RESPONSE not in layout.paths:
        return {}
    responses = fields.follow(sample, layout.paths[RESPONSE])
    if not holds_several(responses.type):
        return {}
    never = [layout.paths.get(name) for name in (PROMPT, RESPONSE, "ground_truth")]
    never += [fields.find(sample.schema, name) for name in ("tools", *fields.MEDIA)]
    verdicts = {}
    for name, values in zip(sample.schema.names, sample.columns, strict=True):
        # open-r1 has a chat of two turns beside, mostly, two generations.
        chat = fields.normalise(name) == "messages" and is_chat(values.type)
        if arrow_types.is_list(values.type) and (name,) not in never and not chat:
            verdicts[name] = not out_of_step(values, responses).any()
    return verdicts


def out_of_step(values: pa.Array, responses: pa.Array) -> np.ndarray:
    wanted = arrow_types.lengths_of(responses)
    found = arrow_types.lengths_of(values) if arrow_types.is_list(values.type) else -1
    return columns.to_numpy(values.is_valid()) & (wanted > 0) & (found != wanted)
