"""A row's prompt and response as token ids. Stored ids win, if they are the tokenizer's."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from rollsift.curation.encoding import Encoded, Frame, as_turns, brief, encode, fit, templated
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.data import columns, fields, messages, options
from rollsift.data.chat import with_options
from rollsift.data.columns import FINISH_REASON, PROMPT_IDS, PROMPT_LENGTH
from rollsift.errors import UserError
from rollsift.rewards.inputs import ID_COLUMNS
from rollsift.settings.flags import check

Row = Mapping[str, Any]
_ATTENTION = "attention_mask"
_NO_TOKENIZER = "it has no token ids, and no tokenizer was given"
_WORD = re.compile(r"[a-z0-9]+|\S")
_SHINGLE = 8  # words; related vocabularies share their commonest tokens, but not so many in a row


class Response(NamedTuple):
    """A response's token ids."""

    ids: list[int]
    mask: list[int]  # 1 where the policy chose the token


def check_rows(rows: Any) -> None:
    check(
        isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows),
        "a batch is a list of rows, each a dict. rollsift's datasets make the batches themselves, "
        "so their DataLoader needs batch_size=None",
    )


def prompt_of(row: Row) -> Any:
    """Returns all that the policy is shown before it answers, a question's options included."""
    return with_options(
        _before_the_response(row), options.first_in(_values(row, options.COLUMNS)).texts
    )


def _before_the_response(row: Row) -> Any:
    if row.get(columns.PROMPT_MESSAGES) or _has_turns(row.get(columns.RESPONSE)):
        found = _dialogue(row)
        if found.history != [messages.turn(messages.USER, _stored_prompt(row))]:
            return found.history or _stored_prompt(row)
    return _stored_prompt(row)


def _stored_prompt(row: Row) -> Any:
    return next((row[n] for n in fields.USUAL_NAMES["prompt"] if row.get(n) is not None), None)


def _has_turns(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, dict) for m in value)


def _dialogue(row: Row) -> messages.Dialogue:
    prompt = _stored_prompt(row)
    response: Any = row.get(columns.RESPONSE)
    prompt = prompt if isinstance(prompt, str) or _has_turns(prompt) else []
    response = response if isinstance(response, str) or _has_turns(response) else []
    fuller = map(row.get, (columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES))
    return messages.dialogue_of(prompt, response, *fuller)


class Tokens:
    """Gives rows' token ids. `tokenizer` is one, its name or folder, or None if all have ids."""

    def __init__(self, tokenizer: Any, pad: int | None = None) -> None:
        if isinstance(tokenizer, str | os.PathLike):
            tokenizer = load_tokenizer(os.fspath(tokenizer))
        self._tokenizer = tokenizer
        self._end = getattr(tokenizer, "eos_token_id", None)
        self._pad = getattr(tokenizer, "pad_token_id", None) if pad is None else pad
        self.filler = next((token for token in (self._pad, self._end) if token is not None), 0)
        self._frame = Frame() if tokenizer is None else Frame.of(tokenizer)
        self._vocabulary = range(0 if tokenizer is None else len(tokenizer))
        self._checked: tuple[Any, bool] = (None, True)

    def fit(self, ids: list[int], row: Row, limit: int | None, truncation: str) -> list[int] | None:
        """Cuts the ids of a row's prompt as the tokenizer's own truncation does."""
        return fit(ids, limit, truncation, self._frame, prompt_of(row))

    def prompts(self, rows: Sequence[Row]) -> list[Encoded]:
        """Returns each prompt's ids, without padding.

        Neighbours with the same prompt share the work.
        """
        found: dict[int, Encoded] = {}
        asked: list[tuple[Any, Any]] = []
        index = {}
        for number, row in enumerate(rows):
            prompt = prompt_of(row)
            ids = _as_ids(row.get(PROMPT_IDS)) or _as_ids(prompt)
            if ids and self._spell(ids, prompt):
                bare = self._without_left_padding(ids, row)
                found[number] = Encoded(bare) if bare else Encoded(None, "it is only padding")
            elif prompt is None:
                found[number] = Encoded(None, f"the row has none, only {', '.join(row)}")
            elif self._tokenizer is None:
                found[number] = Encoded(None, _NO_TOKENIZER)
            else:
                if not asked or asked[-1] != (prompt, _tools_of(row)):
                    asked.append((prompt, _tools_of(row)))
                index[number] = len(asked) - 1
        if asked:
            prompts, tools = zip(*asked, strict=True)
            made = encode(self._tokenizer, prompts, tools)
            found |= {number: made[place] for number, place in index.items()}
        return [found[number] for number in range(len(rows))]

    def _spell(self, ids: list[int], said: Any) -> bool:
        """Tells whether stored ids decode to a text or chat, as another tokenizer's do not.

        They may be cut, or hold a template around it. Without a text they are taken on trust.
        """
        text = messages.all_words(said) if _has_turns(said) else said
        if self._tokenizer is None or not isinstance(text, str):
            return True
        if self._checked[0] != (ids, text):  # a group's rollouts share their prompt
            decoded = self._decode(ids)
            is_whole = len(text) > 4 * _SHINGLE and text in decoded
            same = is_whole or _mostly_shared(decoded, self._decode(self._encode(text)))
            self._checked = (ids, text), same
        return self._checked[1]

    def _decode(self, ids: list[int]) -> str:
        known = [token for token in ids if token in self._vocabulary]
        return self._tokenizer.decode(known, skip_special_tokens=True)

    def _are_foreign(self, response_ids: list[int], row: Row) -> bool:
        """Tells whether a response's ids are another tokenizer's, by its prompt's if it can."""
        said = row.get(columns.RESPONSE)
        if not (isinstance(said, str) or _has_turns(said)):
            return False
        prompt, prompt_ids = prompt_of(row), _as_ids(row.get(PROMPT_IDS))
        if prompt_ids and (isinstance(prompt, str) or _has_turns(prompt)):
            return not self._spell(prompt_ids, prompt)
        return not self._spell(response_ids, said)

    def _without_left_padding(self, ids: list[int], row: Row) -> list[int]:
        length, attended = row.get(PROMPT_LENGTH), _as_list(row.get(_ATTENTION))
        if isinstance(length, Integral) and 0 < int(length) <= len(ids):
            return ids[-int(length) :]
        if attended and len(attended) == len(ids) + len(_stored_response(row) or ()):
            return [token for token, real in zip(ids, attended, strict=False) if real]
        return ids[next((i for i, token in enumerate(ids) if token != self._pad), len(ids)) :]

    def response(self, row: Row) -> Response:
        stored, said = _stored_response(row), row.get(columns.RESPONSE)
        mask = _as_list(row.get("response_mask"))
        if stored and self._are_foreign(stored, row):
            # Their mask goes with them, unless nothing else tells a tool's tokens.
            stored, mask = None, None if _has_turns(said) or all(mask or ()) else mask
        if stored is not None:
            ids = stored[: self._valid_length(stored, row)]
            made, widths = Response(ids, [1] * len(ids)), {len(stored), len(ids)}
        else:
            check(said is not None, "the row has none")
            check(self._tokenizer is not None, _NO_TOKENIZER)
            is_text = isinstance(said, str) and (
                _dialogue(row).reply == [messages.turn(messages.ASSISTANT, said)]
            )
            made = self._from_text(str(said), row) if is_text else self._from_turns(row)
            # A mask that was made for the text alone has no place for the end token.
            widths = {len(made.ids), len(made.ids) - (made.ids[-1:] == [self._end])}
        if mask is None:
            return made
        check(
            len(mask) in widths,
            f"its response_mask has {len(mask):,} entries for {max(widths):,} tokens"
            + ". Store the response_ids that the mask was made for" * (stored is None),
        )
        mask = [*mask, *(mask[-1:] or [1])][: len(made.ids)]
        return Response(made.ids, [int(bool(chosen)) for chosen in mask])

    def _valid_length(self, ids: list[int], row: Row) -> int:
        length, attended = row.get(columns.RESPONSE_LENGTH), _as_list(row.get(_ATTENTION))
        if isinstance(length, Integral | float) and 0 <= float(length) < len(ids):
            return int(length)
        if attended:
            return sum(map(bool, attended[-len(ids) :]))
        if row.get(FINISH_REASON) is not None and length is not None:
            return len(ids)
        # A run that did not know the pad id has counted the padding. Labels are padded with -100.
        length = len(ids)
        while length and (ids[length - 1] == self._pad or ids[length - 1] < 0):
            length -= 1
        return length + (ids[length : length + 1] == [self._end])

    def _from_text(self, text: str, row: Row) -> Response:
        ids = self._encode(text)
        if self._end is not None and row.get(FINISH_REASON) != "length" and ids[-1:] != [self._end]:
            ids.append(self._end)
        return Response(ids, [1] * len(ids))

    def _from_turns(self, row: Row) -> Response:
        ids: list[int] = []
        mask: list[int] = []
        for text, chosen in self._stretches(row):
            more = self._encode(text)
            # What a template puts after the end token, such as a line break, was not sampled.
            own = len(more) - more[::-1].index(self._end) if self._end in more else len(more)
            ids += more
            mask += [int(chosen and place < own) for place in range(len(more))]
        check(any(mask), "its messages have no assistant turn")
        length = len(mask) - mask[::-1].index(1)
        return Response(ids[:length], mask[:length])

    def _stretches(self, row: Row) -> Iterator[tuple[str, bool]]:
        """Yields the stretches of text after the prompt, and whether the assistant wrote each."""
        history, reply, _ = _dialogue(row)
        history = as_turns(history or [messages.turn(messages.USER, ".")])
        turns = history + (as_turns(reply, keep_response=True) if reply else [])

        def render(count: int, asking: bool) -> str:
            try:
                return templated(self._tokenizer, turns[:count], _tools_of(row), asking)
            except Exception as error:  # a template may raise anything
                raise UserError(brief(error)) from None

        so_far = render(len(history), True)
        for place in range(len(history), len(turns)):
            for chosen in (False, True) if turns[place]["role"] == "assistant" else ():
                text = render(place + chosen, asking=not chosen)
                check(
                    text.startswith(so_far),
                    "the chat template rewrites earlier turns, so the tokens that the policy saw "
                    "are unknown. Store response_ids and response_mask",
                )
                yield text[len(so_far) :], chosen
                so_far = text

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]


def _mostly_shared(one: str, other: str) -> bool:
    """Tells whether at least half of the shorter text's runs of words are in the longer."""
    texts = sorted((_WORD.findall(text.lower()) for text in (one, other)), key=len)
    size = min(_SHINGLE, len(texts[0]))
    fewer, more = ({*zip(*(words[n:] for n in range(size)), strict=False)} for words in texts)
    return 2 * len(fewer & more) >= len(fewer) if size else not texts[1]


def _tools_of(row: Row) -> Any:
    return next((tools for tools in _values(row, fields.TOOLS) if tools is not None), None)


def _values(row: Row, names: Sequence[str]) -> Iterator[Any]:
    paths = (name.split(".") for name in names)
    return (fields.dig(row.get(first), tuple(rest)) for first, *rest in paths)


def _stored_response(row: Row) -> list[int] | None:
    return next((ids for name in ID_COLUMNS if (ids := _as_ids(row.get(name))) is not None), None)


def _as_list(value: Any) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else None


def _as_ids(value: Any) -> list[int] | None:
    items = _as_list(value)
    return items if not items or isinstance(items[0], Integral) else None
