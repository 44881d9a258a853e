"""Decides which column of a file serves which field."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures
from rollsift.curation.bounds import Bound
from rollsift.curation.derivation import Derivation
from rollsift.data import arrow_types, columns, fields, sizes
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.data.conversion import as_text, to_python
from rollsift.data.fields import USUAL_NAMES, Path
from rollsift.data.messages import ASSISTANT, chats_of, turn
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media import responses as media
from rollsift.readers import batch_results, known_formats
from rollsift.readers.chat_forms import is_message
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings

SEVERAL_RESPONSES = ("responses", "completions", "generations")
_ROWS_TO_TELL = 200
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
    absent: dict[str, str]  # for each flag that a join's other side has to satisfy, the complaint
    pad: int | None
    flagged: frozenset[str]  # the fields that the user named
    whole_chats: bool  # the response is the end of the messages at its path
    batch_results: bool  # the responses are the choices in the object at their path
    system: Path | None  # instructions that belong before the prompt's messages
    task: tuple[Path, ...]
    requests: bool  # these as a `known_formats.Format` has them
    trajectory: bool  # the whole chats are those of a known agent
    numbered_folders: bool
    surveyed: tuple[Path, ...] = ()  # columns of numbers that the report draws, bounded or not
    response_bounds: tuple[Bound, ...] = ()  # which prompts leave for their rollouts
    chats: frozenset[str] = frozenset()  # the fields that hold messages
    all_turns: bool = False
    repeats_response: bool = False  # the prompt's messages end with it
    several_prompts: bool = False  # one for each response
    several_messages: bool = False  # each is a response
    split: tuple[str, ...] = ()  # lists that hold one item for each response
    media: frozenset[str] = frozenset()  # pictures or clips, if the responses are such
    media_folder: str = ""  # the file's own, if its relative paths lead somewhere from there
    side: str | None = None  # see `sides.side_of`
    source_is_split: bool = False  # this file or another has a side
    step: int | None = None  # as the file's folder names it
    id_per_rollout: bool = False  # a batch job made a request for each
    stored_lists: tuple[str, ...] = ()  # columns of text that are lists
    strips_prompts: bool = False
    has_comments: bool = False
    spelling: Mapping[str, str] = field(default_factory=dict)  # of columns, by earlier files
    derivation: Derivation = field(default_factory=Derivation)


def names_in_use(settings: ReadSettings) -> set[str]:
    """Returns every name under which the run might look for a column."""
    flagged = (getattr(settings, f"{name}_field") for name in USUAL_NAMES)
    names = chain(
        *USUAL_NAMES.values(), fields.SAMPLES, filter(None, flagged), settings.min, settings.max
    )
    return set(map(fields.normalise, names))


def find_layout(
    file: str, schema: pa.Schema, kind: Kind, settings: ReadSettings, joined: bool
) -> Layout:
    bounded = kind == Kind.PROMPT or not joined
    wanted = [name for name in USUAL_NAMES if name != RESPONSE or kind == Kind.ROLLOUT]
    wanted = [name for name in wanted if bounded or name not in _SCORES]
    derivation = Derivation.of(settings, joined and kind == Kind.ROLLOUT)
    paths, absent = _flagged(file, schema, wanted, settings, joined, derivation.names)
    flagged = frozenset(paths)
    by_habit = RESPONSE in wanted and RESPONSE not in flagged
    known = known_formats.format_of(schema) if by_habit else known_formats.Format()
    for name in wanted:
        names = (*filter(None, [known.fields.get(name)]), *USUAL_NAMES[name])
        path = fields.find_any(schema, names, paths.values())
        if path and name not in paths:
            paths[name] = path

    whole_chats = results = False
    if kind == Kind.ROLLOUT:
        if answer := batch_results.answer_column(schema):
            results = paths.setdefault(RESPONSE, (answer,)) == (answer,)
        is_agents = known.trajectory and PROMPT not in paths
        chat_names = (*fields.CHATS, known.trajectory) if is_agents else fields.CHATS
        if RESPONSE not in paths and (chats := fields.find_any(schema, chat_names)):
            paths[RESPONSE], whole_chats = chats, True
            paths.setdefault(PROMPT, chats)
        if sample := fields.find_any(schema, fields.SAMPLES, paths.values()):
            paths.setdefault(RESPONSE, sample)
    derivation = derivation.for_file(schema, paths, joined) if derivation else derivation
    has = {*paths, *(name for name in USUAL_NAMES if derivation.sets((name,)))}
    if kind == Kind.ROLLOUT and RESPONSE not in has:
        _need(file, schema, paths, RESPONSE)
    if results and not joined and PROMPT not in has:
        raise UserError(
            f"{file} holds the results of a batch job, which have no prompts. "
            "Give the job's request file as --prompts"
        )
    if PROMPT not in has and not (joined and kind == Kind.ROLLOUT and "prompt_id" in has):
        _need(file, schema, paths, PROMPT)
    if PROMPT not in flagged and not derivation.sets((PROMPT,)):
        _check_one_candidate(file, schema, paths)
    if derivation:
        schema, paths = _with_set_columns(schema, paths, wanted, flagged, derivation)

    every = list(_bounds(file, schema, paths, settings)) if bounded else []
    later = [b for b in every if kind == Kind.PROMPT and measures.is_of_responses(b.path)]
    bounds = tuple(bound for bound in every if bound not in later)
    in_use = {n: p for n, p in paths.items() if n not in _SCORES or p in (b.path for b in bounds)}
    beside = paths.get(RESPONSE if whole_chats else PROMPT) or ()
    system = known_formats.SYSTEM.get(fields.normalise(".".join(beside)))
    return Layout(
        *(file, kind, joined, in_use, bounds, absent, settings.pad_token_id, flagged),
        whole_chats=whole_chats or results,
        batch_results=results,
        system=fields.find(schema, system) if system else None,
        task=tuple(filter(None, (fields.find(schema, name) for name in known.task))),
        requests=known.requests,
        trajectory=whole_chats and paths[RESPONSE] == (known.trajectory,),
        numbered_folders=known.numbered_folders,
        surveyed=tuple(paths[name] for name in _SCORES if name in paths and kind == Kind.PROMPT),
        response_bounds=tuple(later),
        derivation=derivation,
    )


def _with_set_columns(
    schema: pa.Schema,
    paths: dict[str, Path],
    wanted: list[str],
    flagged: frozenset[str],
    derivation: Derivation,
) -> tuple[pa.Schema, dict[str, Path]]:
    """Finds the other fields as if the file had the columns that are set."""
    for name in derivation.names:
        if not fields.find(schema, name):
            schema = schema.append(pa.field(name, pa.null(), metadata={fields.ANY_KEY: b""}))
    paths = dict(paths)
    for name in (name for name in wanted if name not in (PROMPT, RESPONSE)):
        own = [name] * derivation.sets((name,))
        usual = () if name in flagged else USUAL_NAMES[name]
        others = [path for other, path in paths.items() if other != name]
        path = fields.find_any(schema, (*own, *usual), others)
        if path and derivation.sets(path):
            paths[name] = path
    return schema, paths


def _flagged(
    file: str,
    schema: pa.Schema,
    wanted: list[str],
    settings: ReadSettings,
    joined: bool,
    to_be_set: list[str],
) -> tuple[dict[str, Path], dict[str, str]]:
    """Returns the columns that flags name, and the complaints about those that the file lacks."""
    paths: dict[str, Path] = {}
    absent: dict[str, str] = {}
    for name in wanted:
        column, flag = getattr(settings, f"{name}_field"), f"--{name}_field"
        if column is None:
            continue
        path = fields.find(schema, column)
        if name not in (PROMPT, RESPONSE):
            path = path or fields.find((pa.field(n, pa.null()) for n in to_be_set), column)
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
            f"The columns are: {', '.join(columns.visible(schema))}"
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
            path = measures.find(schema, column, always=(PROMPT, RESPONSE))
            if path is None:
                raise UserError(f"{file} has {measures.no_field(schema, column, flag)}")
            yield Bound.of(flag, column, limit, path)


def _check_one_candidate(file: str, schema: pa.Schema, paths: dict[str, Path]) -> None:
    others = [path for name, path in paths.items() if name != PROMPT]
    both = [fields.find_any(schema, [name], others) for name in ("instruction", "input")]
    if all(both) and paths.get(PROMPT) in both:
        raise UserError(
            f"{file} has both 'instruction' and 'input'. Choose the prompt with --prompt_field"
        )


def with_columns_of_numbers(layout: Layout, schema: pa.Schema, seems: Mapping[str, str]) -> Layout:
    """Adds a prompt's numbers to those that the report draws, which helps to choose a bound."""
    found = [
        (field.name,)
        for field in schema
        if field.name in columns.visible(schema) and (field.name,) not in layout.paths.values()
        if seems.get(field.name) == "number"
        or (arrow_types.is_number(field.type) and field.type != pa.bool_())
    ]
    surveyed = tuple(dict.fromkeys([*layout.surveyed, *found]))[: sizes.MOST_DRAWN]
    return dataclasses.replace(layout, surveyed=surveyed) if layout.kind == Kind.PROMPT else layout


def holds_several(values: pa.Array) -> bool:
    """Returns whether this response column has one rollout for each item."""
    if not arrow_types.is_list(values.type) or arrow_types.is_token_ids(values.type):
        return False
    if arrow_types.is_json(values.type.value_type):
        return not pc.any(pc.starts_with(values.flatten().storage, "{")).as_py()
    return media.is_inline(values.type.value_type) or not arrow_types.is_messages(values.type)


def with_conversations(layout: Layout, sample: pa.RecordBatch, settings: ReadSettings) -> Layout:
    """Adds what only the values show: which fields hold chats, and of what kind."""
    found = {
        name: fields.follow(sample[:_ROWS_TO_TELL], layout.paths[name])
        for name in (PROMPT, RESPONSE)
        if name in layout.paths
    }
    chats = {name for name, values in found.items() if _holds_chats(values)}
    if layout.whole_chats and RESPONSE not in chats and not layout.batch_results:
        check(
            arrow_types.innermost(found[RESPONSE].type) == pa.null(),
            f"{layout.origin} has no response column, and its messages are not lists of "
            "{role, content}. Name the response with --response_field",
        )
    if layout.whole_chats:
        chats |= {n for n in found if layout.paths[n] == layout.paths[RESPONSE]}
    rollouts, ids = RESPONSE in found, any(arrow_types.is_token_ids(v.type) for v in found.values())
    turns = settings.response_turns or ("all" if layout.trajectory else "last")
    several = rollouts and holds_several(found[RESPONSE])
    return dataclasses.replace(
        layout,
        chats=frozenset(chats),
        media=_media_in(found[RESPONSE], layout) if rollouts else frozenset(),
        all_turns=turns == "all" and rollouts and bool(chats) and not ids,
        several_prompts=several and PROMPT in found and _is_list_of_prompts(found[PROMPT]),
        several_messages=RESPONSE in chats and _are_alternatives(found[RESPONSE], layout),
        repeats_response=rollouts and chats == {PROMPT} and _end_with(**found),
    )


def _media_in(responses: pa.Array, layout: Layout) -> frozenset[str]:
    """Returns the kinds of media in the responses.

    Under a name such as `image`, a path or a URL needs no ending.
    """
    name = fields.normalise(layout.paths[RESPONSE][-1])
    by_name = {"image": [media.PICTURE], "video": [media.CLIP]}.get(name.partition("_")[0], [])
    return media.kinds_in(responses, name in fields.SAMPLES) or frozenset(
        by_name if RESPONSE not in layout.flagged else []
    )


def _holds_chats(values: pa.Array) -> bool:
    if not arrow_types.is_list(values.type):
        return False
    while arrow_types.is_list(values.type.value_type):
        values = arrow_types.items_of(values)
    if not arrow_types.is_messages(values.type):
        return False
    items = [item for chat in chats_of(values) for item in chat]
    return 2 * sum(map(is_message, items)) >= len(items) > 0


def _is_list_of_prompts(values: pa.Array) -> bool:
    return holds_several(values) and values.type.value_type != pa.null()


def _are_alternatives(responses: pa.Array, layout: Layout) -> bool:
    """Returns whether the turns are a rollout each: all the assistant's, under a plural name."""
    plural = fields.normalise(layout.paths[RESPONSE][-1]) in SEVERAL_RESPONSES
    if not plural or not arrow_types.is_messages(responses.type):
        return False
    roles = as_text(fields.reach(arrow_types.items_of(responses), ("role",)))
    return roles.unique().to_pylist() == [ASSISTANT]


def _end_with(prompt: pa.Array, response: pa.Array) -> bool:
    """Returns whether each chat ends with its row's response, as ms-swift writes them."""
    if not arrow_types.is_messages(prompt.type) or not arrow_types.is_text(response.type):
        return False
    pairs = zip(chats_of(prompt), to_python(response), strict=True)
    return all(chat[-1:] == [turn(ASSISTANT, text)] for chat, text in pairs)
