"""The values that a reward can ask for, taken from the rows of a batch."""

import pickle
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation import tokenizer
from rollsift.curation.encoding import as_turns, templated
from rollsift.data import arrow_types, as_written, columns, fields, gold_forms, messages, tensors
from rollsift.data.conversion import as_text, to_python
from rollsift.data.messages import Chat, Dialogue, chats_of
from rollsift.data.numeric import as_floats
from rollsift.data.segments import Groups
from rollsift.errors import UserError
from rollsift.media.files import Media
from rollsift.media.responses import is_inline, kinds_marked, media_of
from rollsift.rewards import media_options
from rollsift.rewards.queries import queries
from rollsift.rewards.reward import COLUMN, EVERY_COLUMN, Needs, Reward

_FROM_THE_PROMPT = {"prompt", "prompt_text", "query", "messages"}
_FROM_THE_RESPONSE = {"response", "completion", "query", "messages"}
ID_COLUMNS = (columns.RESPONSE, "response_ids", "completion_ids", "response_token_ids")
# The fields that are a column's own values, if that holds text.
_AS_STORED = {
    **dict.fromkeys(("prompt", "prompt_text", "question"), columns.PROMPT),
    **{"response": columns.RESPONSE, "solution": columns.GROUND_TRUTH},
    **{name: fields.CARRIED[name] for name in ("ground_truth", "data_source", "extra_info")},
}


def stored_text(batch: pa.RecordBatch, field: str) -> pa.Array | None:
    """Returns a field's values without making a list, if they are a column of text."""
    name = _AS_STORED.get(field, "")
    if name not in batch.schema.names or columns.is_ours(batch.schema, columns.GIVEN + name):
        return None
    return batch[name] if arrow_types.is_text(batch[name].type) else None


def check_needs(batch: pa.RecordBatch, reward: Reward, needs: Needs, has_tokenizer: bool) -> None:
    if fields.is_blank(batch):
        return
    shown = "pictures" in needs.fields and holds_media(batch)  # which need no gold
    for choices in (each for each in needs.required if not shown or each != "ground_truth"):
        names = choices.split("|")
        if not any(fields.find(batch.schema, fields.CARRIED.get(name, name)) for name in names):
            flags = "".join(f" Name it with --{n}_field." for n in names if n in fields.CARRIED)
            raise UserError(
                f"the reward {reward.name} needs a column {' or '.join(names)}, and the rollouts "
                f"have none.{flags} The columns are: {', '.join(fields.input_names(batch.schema))}"
            )
    if {"response", "media"} & set(needs.fields) and columns.RESPONSE not in batch.schema.names:
        raise UserError(
            f"the rollouts have {fields.no_column(batch.schema, 'response', 'the reward')}"
        )
    response = columns.optional(batch, columns.RESPONSE).type
    if "media" in needs.fields and arrow_types.is_list(response):
        raise UserError(
            f"the reward {reward.name} needs pictures or clips, and the responses are "
            f"{arrow_types.describe(response)}. Name their column with --response_field"
        )
    if (
        is_inline(response)
        and not (shown or getattr(reward, "is_users_code", False))
        and _FROM_THE_RESPONSE & set(needs.fields)
    ):
        raise UserError(
            f"the responses are pictures or clips, and the reward {reward.name} needs text"
        )
    if arrow_types.is_messages(response) and _FROM_THE_RESPONSE & set(needs.fields):
        keys = keys_of_items(batch[columns.RESPONSE])
        if keys and not {"role", "content"} & set(
            keys
        ):  # every text would be empty, and be scored so
            raise UserError(
                f"the responses are lists of {{{', '.join(keys)}}}, and the reward {reward.name} "
                "needs text, or messages of {role, content}. Name another with --response_field"
            )
    only_ids = "response_ids" in needs.fields and "response" not in needs.fields
    if only_ids and not has_tokenizer and not stored_ids(batch):
        raise UserError(
            f"the reward {reward.name} needs token ids, and the responses are text. "
            "Give --tokenizer NAME to encode them"
        )
    for name, uses in ((columns.RESPONSE, _FROM_THE_RESPONSE), (columns.PROMPT, _FROM_THE_PROMPT)):
        is_ids = arrow_types.is_token_ids(columns.optional(batch, name).type)
        if is_ids and not has_tokenizer and uses & set(needs.fields):
            raise UserError(
                f"the {name}s are token ids, and the reward {reward.name} needs text. "
                "Give --tokenizer NAME to decode them"
            )


def data_sources(batch: pa.RecordBatch) -> list[str]:
    """Returns the data sources of the batch, and those in the heads of the files."""
    found = as_text(batch[columns.DATA_SOURCE]).unique().drop_null().to_pylist()
    return [*columns.sampled_values(batch.schema.field(columns.DATA_SOURCE)), *found]


def holds_media(batch: pa.RecordBatch) -> bool:
    stored = columns.optional(batch, columns.RESPONSE).type
    return is_inline(stored) or bool(kinds_marked(batch.schema))


def takes_media(needs: Needs, batch: pa.RecordBatch) -> bool:
    return "media" in needs.fields or ("pictures" in needs.fields and holds_media(batch))


def keys_of_items(lists: pa.Array) -> list[str]:
    """Returns the keys of the first objects in these lists."""
    if pa.types.is_struct(lists.type.value_type):
        return lists.type.value_type.names
    items = (
        item for item in to_python(arrow_types.items_of(lists)[:100]) if isinstance(item, dict)
    )
    return list(dict.fromkeys(key for item in items for key in item))


def stored_ids(batch: pa.RecordBatch) -> list[pa.Array]:
    """Returns the columns that hold the responses' token ids."""
    found = (fields.lookup(batch, name) for name in ID_COLUMNS)
    return [ids for ids in found if ids is not None and arrow_types.is_token_ids(ids.type)]


class Inputs:
    """The fields of some rows of a batch, as lists that are made when they are asked for."""

    def __init__(
        self,
        batch: pa.RecordBatch,
        rows: list[int] | np.ndarray,
        tokenizer_name: str | None,
        reward: Reward | None = None,
    ) -> None:
        self._root = media_options.root_of(reward.kwargs) if reward else ""
        self._batch, self._tokenizer_name = batch, tokenizer_name
        self._rows = pa.array(rows, pa.int64())
        self._made: dict[str, list[Any]] = {}

    def all_of(self, names: Iterable[str]) -> dict[str, list[Any]]:
        """Returns these fields by name.

        A column that is not there is left out, so that its parameter keeps its default.
        """
        values: dict[str, list[Any]] = {}
        for name in names:
            if name == EVERY_COLUMN:
                schema = self._batch.schema
                theirs = [
                    n for n in fields.input_names(schema) if not n.startswith(columns.WORKING)
                ]
                values |= self.all_of(COLUMN + column for column in theirs)
            elif not name.startswith(COLUMN):
                values[name] = self[name]
            elif path := fields.find(self._batch.schema, name.removeprefix(COLUMN)):
                values[name] = [fields.dig(value, path[1:]) for value in self._stored(path[0])]
        return values

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._made:
            make: Callable[[], list[Any]] | None = getattr(self, f"_{name}", None)
            self._made[name] = make() if make else self._stored(fields.CARRIED[name])
        return self._made[name]

    def _stored(self, name: str) -> list[Any]:
        if name not in self._batch.schema.names:
            return [None] * len(self._rows)
        if columns.is_ours(self._batch.schema, columns.GIVEN + name):
            return list(map(pickle.loads, self._stored(columns.GIVEN + name)))
        return as_written.values_of(as_written.only(self._batch, name).take(self._rows), name)

    def _chats(self, name: str) -> list[Any]:
        return chats_of(columns.optional(self._batch, name).take(self._rows))

    def _holds(self, name: str, test: Callable[[pa.DataType], bool]) -> bool:
        return name in self._batch.schema.names and test(self._batch[name].type)

    def _tokenizer(self) -> Any:
        return tokenizer.load_tokenizer(self._tokenizer_name) if self._tokenizer_name else None

    def _decode(self, ids: list[list[int] | None]) -> list[Any]:
        with tokenizer.LOCK:
            # Trainers pad labels with -100, which no vocabulary has.
            real = ([i for i in row or () if i is not None and i >= 0] for row in ids)
            return [self._tokenizer().decode(row, skip_special_tokens=True) for row in real]

    def _response_ids(self) -> list[Any]:
        """Returns the token ids, row by row, since files may differ in whether they store them."""
        found: list[Any] = [None] * len(self._rows)
        for stored in stored_ids(self._batch):
            pairs = zip(found, stored.take(self._rows).to_pylist(), strict=True)
            found = [other if ids is None else ids for ids, other in pairs]
        lengths = as_floats(columns.optional(self._batch, columns.RESPONSE_LENGTH).take(self._rows))
        found = [
            ids[: int(n)] if ids and 0 <= n < len(ids) else ids
            for ids, n in zip(found, lengths, strict=True)
        ]
        is_text = not self._holds(columns.RESPONSE, arrow_types.is_token_ids)
        lacking = [row for row, ids in enumerate(found) if ids is None]
        if lacking and is_text and self._tokenizer_name:
            texts = [self["response"][row] for row in lacking]
            with tokenizer.LOCK:
                encoded = self._tokenizer()(texts, add_special_tokens=False)["input_ids"]
            for row, ids in zip(lacking, encoded, strict=True):
                found[row] = ids
        return found

    def _response(self) -> list[Any]:
        """Returns as text what the policy said, and nothing that a tool or the user did."""
        if self._holds(columns.RESPONSE, arrow_types.is_token_ids):
            masks = self._stored("response_mask")
            return self._decode(list(map(_chosen, self["response_ids"], masks)))
        if not self._holds(columns.RESPONSE, arrow_types.is_messages):
            stored = self._stored(columns.RESPONSE)
            return (
                [""] * len(stored) if self._holds(columns.RESPONSE, arrow_types.is_list) else stored
            )
        return [messages.own_words(each.reply) for each in self["dialogue"]]

    def _prompt(self) -> list[Any]:
        """Returns the prompts as text or as messages."""
        if self._holds(columns.PROMPT, arrow_types.is_token_ids):
            return self._decode(self._stored(columns.PROMPT))
        # A generator is not shown a reference answer that ends the prompt, so neither is a reward.
        generated = columns.is_ours(self._batch.schema, columns.FINISH_REASON)
        if generated and self._holds(columns.PROMPT, arrow_types.is_list):
            return list(map(as_turns, self._chats(columns.PROMPT)))
        return self._chats(columns.PROMPT)

    def _prompt_text(self) -> list[Any]:
        if not self._holds(columns.PROMPT, arrow_types.is_messages):
            return self["prompt"]
        fuller = zip(self._chats(columns.PROMPT_MESSAGES), self["prompt"], strict=True)
        chats = [whole if messages.is_chat(whole) else turns for whole, turns in fuller]
        with tokenizer.LOCK:
            policy = self._tokenizer()
            if not policy or not policy.chat_template:
                return [messages.all_words(turns) + "\n" for turns in chats]
            pairs = zip(chats, self._tools(), strict=True)
            return [templated(policy, turns, tools, True) for turns, tools in pairs]

    def _question(self) -> list[Any]:
        """Returns the prompt's words, as far as they can be had."""
        if self._holds(columns.PROMPT, arrow_types.is_token_ids) and not self._tokenizer_name:
            return [None] * len(self._rows)
        if self._holds(columns.PROMPT, arrow_types.is_list) and not self._holds(
            columns.PROMPT, arrow_types.is_token_ids
        ):
            return [messages.all_words(turns or []) for turns in self._chats(columns.PROMPT)]
        return self["prompt"]

    def _group(self) -> list[tuple[str, int]]:
        """Returns the id and the size of each row's group."""
        groups = Groups(self._batch)
        sizes = groups.sizes[groups.of_row[self._rows.to_numpy()]].tolist()
        return list(zip(self._stored(columns.GROUP_ID), sizes, strict=True))

    def _gold_forms(self) -> list[list[str] | None]:
        return gold_forms.of_rows(self._batch, self._rows)

    def _pictures(self) -> list[Media | None]:
        """Returns the responses if they are pictures or clips, and else None for each."""
        return self["media"] if holds_media(self._batch) else [None] * len(self._rows)

    def _tools(self) -> list[Any]:
        path = fields.find_any(self._batch.schema, fields.TOOLS) or ("tools",)
        return [fields.dig(value, path[1:]) for value in self._stored(path[0])]

    def _query(self) -> list[Any]:
        reasons = self._stored(columns.FINISH_REASON)
        return queries(self._tokenizer(), self["prompt_text"], self["response"], reasons)

    def _dialogue(self) -> list[Dialogue]:
        is_chat = self._holds(columns.RESPONSE, arrow_types.is_messages)
        responses = self._chats(columns.RESPONSE) if is_chat else self["response"]
        responses = [""] * len(responses) if self._holds(columns.RESPONSE, is_inline) else responses
        unreadable = self._holds(columns.PROMPT, arrow_types.is_token_ids) and not self._tokenizer()
        prompts = [[]] * len(responses) if unreadable else self["prompt"]
        fuller = map(self._chats, (columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES))
        return list(map(messages.dialogue_of, prompts, responses, *fuller))

    def _reply(self) -> list[Chat]:
        return [each.reply for each in self["dialogue"]]

    def _completion(self) -> list[Any]:
        """Returns the responses as TRL gives them: turns for a chat, and else text."""
        return self["reply" if self._holds(columns.PROMPT, arrow_types.is_messages) else "response"]

    def _messages(self) -> list[Chat]:
        return [each.history + each.reply for each in self["dialogue"]]

    def _media(self) -> list[Media]:
        found = media_of(self._batch, self._rows)
        return [each._replace(root=self._root) for each in found]

    def _metadata(self) -> list[dict[str, Any]]:
        """Returns each row's `metadata`, or else the row, as flow_grpo's data sets give it."""
        schema = self._batch.schema
        own = [None] * len(self._rows)
        own = self._stored(path[0]) if (path := fields.find(schema, "metadata")) else own
        names = [
            field.name
            for field in schema
            if not columns.marked(field, columns.OURS) and not tensors.is_tensor(field.type)
            if field.name not in (columns.RESPONSE, columns.MEDIA_FOLDER, columns.MEDIA_OFFSET)
            if not arrow_types.holds(field.type, arrow_types.is_bytes)
        ]
        names += [
            n for n in schema.names if n.startswith(columns.MASKS) and n.split(":", 2)[2] in names
        ]
        rows = as_written.to_rows(self._batch.select(names).take(self._rows))
        return [its if isinstance(its, dict) else row for its, row in zip(own, rows, strict=True)]

    def _solution(self) -> list[Any]:
        return self["ground_truth"]


def _chosen(ids: list[int] | None, mask: Any) -> list[int] | None:
    """Returns the policy's own tokens. verl's `response_mask` is 0 on those of a tool."""
    if not ids or not isinstance(mask, list) or len(mask) < len(ids):
        return ids
    return [token for token, own in zip(ids, mask, strict=False) if own]
