"""Looks at the head of each of a source's files, to learn how that file is to be read."""

import dataclasses
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.data import arrow_types, columns, fields, gold_forms, keys, sizes
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text
from rollsift.data.numeric import as_floats, types_in_text
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.readers import batch_results, left_out, sides, stored_lists
from rollsift.readers.frames import StagedFile
from rollsift.readers.layout import (
    Layout,
    find_layout,
    with_columns_of_numbers,
    with_conversations,
)
from rollsift.readers.media_folder import with_media_files
from rollsift.readers.parallel_lists import doubts, parallel_lists
from rollsift.readers.ranges import placed_in
from rollsift.readers.reader import Reader, SourceFile
from rollsift.readers.shaping import shape
from rollsift.readers.sources import SampleFiles, reader_for
from rollsift.readers.steps import is_number, steps_of_folders
from rollsift.readers.trajectories import Outline, are_trajectories, outlines_of
from rollsift.redaction import redact
from rollsift.settings.read import ReadSettings

_FULL_SAMPLES = 8  # with more files than this, each gives a smaller sample
_SMALLEST_SAMPLE = 1 << 16
_ROWS_TO_TELL_PROSE = 100
_LONGEST_NUMBER = 100  # characters of a text, which show whether it is one


class Head(NamedTuple):
    """What the start of one file shows."""

    reader: Reader
    layout: Layout
    sample: pa.RecordBatch  # a few rows of it
    parallel: dict[str, bool]
    has_numbers: dict[str, bool]  # for each column that has values
    data_sources: list[str]
    surplus_of_text: int
    seems: dict[str, str]
    outlines: list[Outline]
    id_per_rollout: bool
    choices: list[gold_forms.Choice]
    has_chats: bool  # as its prompts
    rank: int = 0

    def with_layout(self, **changes: Any) -> "Head":
        return self._replace(layout=dataclasses.replace(self.layout, **changes))


def heads_of(
    files: list[SourceFile], kind: Kind, settings: ReadSettings, joined: bool
) -> tuple[list[SourceFile], list[Head]]:
    """Returns the files that are to be read, and the heads of those that are not empty."""
    size = sizes.SAMPLE * _FULL_SAMPLES // max(_FULL_SAMPLES, len(files))
    size = max(size, min(sizes.SAMPLE, _SMALLEST_SAMPLE))

    def look(file: SourceFile) -> Head | UserError | None:
        try:
            return _look_at(file, size, kind, settings, joined)
        except UserError as error:
            if left_out.holds_no_rows(file, settings):
                return error
            raise

    # On local files, more threads would only take turns with the interpreter.
    is_remote = any(not file.location.is_local for file in files)
    with ThreadPoolExecutor(8 if is_remote else 1 + any(f.size > size for f in files)) as pool:
        found = list(pool.map(look, files))
    heads = [each for each in found if isinstance(each, Head)]
    errors = {f: each for f, each in zip(files, found, strict=True) if isinstance(each, UserError)}
    if errors and not heads:
        raise next(iter(errors.values()))
    others = left_out.settings_among([(head.reader, head.layout) for head in heads]) | set(errors)
    ranks = {file: rank for rank, file in enumerate(f for f in files if f not in others)}
    read = (head for head in heads if head.reader.file in ranks)
    heads = [head._replace(rank=ranks[head.reader.file]) for head in read]
    if all(head.id_per_rollout for head in heads):
        heads = [head.with_layout(id_per_rollout=True) for head in heads]
    return list(ranks), _with_trajectories(_with_steps(heads), settings)


def _with_steps(heads: list[Head]) -> list[Head]:
    """Gives rollouts the step that their folder names. Loose samples each have their own folder."""
    folders = {
        head.rank: posixpath.dirname(head.reader.file.location.path)
        for head in heads
        if head.layout.kind == Kind.ROLLOUT
        and not isinstance(head.reader.file, SampleFiles | StagedFile)
    }
    steps = steps_of_folders(set(folders.values()))

    def step_of(head: Head) -> int | None:
        name = posixpath.basename(folder := folders.get(head.rank, ""))
        return int(name) if head.layout.numbered_folders and is_number(name) else steps.get(folder)

    return [head.with_layout(step=step_of(head)) for head in heads]


def _with_trajectories(heads: list[Head], settings: ReadSettings) -> list[Head]:
    """Decides for the whole source where the response begins, unless the user has."""
    if settings.response_turns or not all(head.layout.whole_chats for head in heads):
        return heads
    outlines = [outline for head in heads for outline in head.outlines]
    if not any(head.layout.trajectory for head in heads) and not are_trajectories(outlines):
        return heads
    return [head.with_layout(all_turns=True) for head in heads]


def _look_at(
    file: SourceFile, size: int, kind: Kind, settings: ReadSettings, joined: bool
) -> Head | None:
    try:
        reader = reader_for(file.format)(file, settings)
        reader.is_joined = joined
        sample = reader.sample(size)
        if not sample.num_rows and not sample.num_columns:
            return None
        # One odd row would make text of an object, and so hide the field in it.
        parents = _parents_of_fields(sample.schema)
        if parents and (records := reader.hold_shapes(parents, size)):
            sample = reader.sample(size, records)
        layout = find_layout(str(file), sample.schema, kind, settings, joined)
        main = [path for name, path in layout.paths.items() if name in (PROMPT, RESPONSE)]
        if layout.batch_results:
            reader = reader_for(file.format)(file, settings)
            answer = layout.paths[RESPONSE][0]
            places = (batch_results.LISTS, batch_results.OBJECTS)
            reader.hold_containers(*([p for p in paths if p[0] == answer] for paths in places))
            sample = reader.sample(size)
        elif records := reader.hold_shapes(main, size):
            sample = reader.sample(size, records)
    except OSError as error:
        raise UserError(redact(f"cannot read {file}: {error.strerror or error}")) from None
    layout = stored_lists.with_stored_lists(layout, sample)
    sample, _ = stored_lists.parse(sample, layout)
    layout = with_conversations(layout, sample, settings)
    layout = dataclasses.replace(layout, side=sides.side_of(file.location, sample.schema.names))
    layout = with_media_files(layout, sample, reader)
    parallel = parallel_lists(sample, layout)
    reader.warnings += doubts(sample, layout, parallel)
    reader.warnings += _inputs_taken_for_samples(sample, layout)
    _check_bounded_columns(sample, layout)
    first = sample.take(np.arange(min(1, sample.num_rows)))
    has_numbers = {}
    for name, values in zip(sample.schema.names, sample.columns, strict=True):
        values = values[:_ROWS_TO_TELL_PROSE]
        if arrow_types.is_text(values.type):
            values = pc.utf8_slice_codeunits(values, 0, _LONGEST_NUMBER)
        numbers = as_floats(values)
        if not np.isnan(numbers).all():
            has_numbers[name] = not arrow_types.is_text(values.type) or np.isfinite(numbers).any()
    text = sum(fields.follow(sample, path).nbytes for path in set(main))
    surplus = (2 * text - sample.nbytes) // max(1, sample.num_rows)
    seems = types_in_text(sample)
    layout = with_columns_of_numbers(layout, sample.schema, seems)
    marks = {name: {columns.SEEMS: kind} for name, kind in seems.items()}
    marks |= {name: {columns.PROSE: ""} for name, has in has_numbers.items() if not has}
    derivation = dataclasses.replace(layout.derivation, marks=marks)
    layout = dataclasses.replace(layout, derivation=derivation)
    told = (list(outlines_of(sample, layout)), _has_an_id_per_rollout(sample, layout))
    rows, paths = (_derived(sample, layout, parallel), {}) if derivation else (sample, layout.paths)
    sources, golds = (
        fields.follow(rows, paths.get(name, (fields.CARRIED[name],)))
        for name in ("data_source", "ground_truth")
    )
    is_nested = pa.types.is_nested(sources.type)
    named = [] if is_nested else as_text(sources).unique().drop_null().to_pylist()
    choices = list(gold_forms.choices_in(rows, golds, sources))
    has_chats = bool(derivation) and arrow_types.is_messages(columns.optional(rows, PROMPT).type)
    found = (has_numbers, named, surplus, seems, *told, choices, has_chats)
    return Head(reader, layout, first, parallel, *found)


def _derived(sample: pa.RecordBatch, layout: Layout, parallel: dict[str, bool]) -> pa.RecordBatch:
    """Returns a sample as --set leaves it, which also tries the SQL on real values."""
    split = tuple(name for name, same in parallel.items() if same)
    plain = dataclasses.replace(layout, bounds=(), surveyed=(), split=split)
    return next(shape(placed_in(sample, 0, np.arange(len(sample))), plain)).kept


def _has_an_id_per_rollout(sample: pa.RecordBatch, layout: Layout) -> bool:
    """Returns whether a batch job repeated its requests, as it must where there is no `n`."""
    is_request = layout.paths.get("prompt_id") == ("custom_id",)
    if layout.kind == Kind.PROMPT or not is_request or "prompt_id" in layout.flagged:
        return False
    head = sample[:_ROWS_TO_TELL_PROSE]
    plain = dataclasses.replace(layout, bounds=())
    ids = next(shape(placed_in(head, 0, np.arange(len(head))), plain)).kept[columns.PROMPT_ID]
    return len(ids.unique()) == len(ids)


def bounded_columns(layout: Layout) -> list[fields.Path]:
    paths = dict.fromkeys(bound.path for bound in layout.bounds)
    return [
        path for path in paths if not (measures.is_measure(path) or layout.derivation.sets(path))
    ]


def _check_bounded_columns(sample: pa.RecordBatch, layout: Layout) -> None:
    """Raises if a bounded column holds no numbers, since every row would be read and rejected."""
    for path in bounded_columns(layout):
        values = fields.follow(sample, path)
        while arrow_types.is_list(values.type) and layout.kind == Kind.ROLLOUT:
            values = arrow_types.items_of(values)  # perhaps a score for each response
        numbers = as_floats(values)
        if np.isinf(numbers).any() and not np.isfinite(numbers).any():
            example = as_text(values.take([np.isinf(numbers).argmax()]))[0].as_py()
            raise UserError(
                f"in {layout.origin}, {'.'.join(path)!r} holds values such as {example[:60]!r}, "
                "and a bound needs numbers"
            )


def _inputs_taken_for_samples(sample: pa.RecordBatch, layout: Layout) -> Iterator[str]:
    """Warns if the image taken for the response is the same in all of a prompt's rows.

    A vision model's rollouts all have their prompt's image.
    """
    if not layout.media or RESPONSE in layout.flagged or PROMPT not in layout.paths:
        return
    head, name = sample[:_ROWS_TO_TELL_PROSE], layout.paths[RESPONSE][-1]
    prompts, images = (fields.follow(head, layout.paths[each]) for each in (PROMPT, RESPONSE))
    pairs = keys.extend(keys.key_of(prompts), [(name, images)])
    if name in fields.SAMPLES and len(pairs.unique()) == len(keys.key_of(prompts).unique()) < len(
        head
    ):
        yield (
            f"{name!r} was taken for the response, and is the same in all of a prompt's rows. "
            "If it is what the model was shown, name the response with --response_field"
        )


def _parents_of_fields(schema: pa.Schema) -> list[fields.Path]:
    names = ["reward_model", "responses_create_params"]
    if "custom_id" in schema.names:  # the requests of a batch job, or its results
        names += ["body", "params", batch_results.OPENAI]
    found = (fields.find(schema, name) for name in names)
    return [path for path in found if path and schema.field(path[0]).type != pa.null()]
