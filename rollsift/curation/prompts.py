"""Encodes a batch of prompts."""

from typing import Any

import pyarrow as pa

from rollsift.curation.encoding import encode, fit
from rollsift.curation.tokenizer import LOCK, load_tokenizer
from rollsift.data import arrow_types, columns, fields
from rollsift.data.chat import all_with_options, as_user_turns, with_options
from rollsift.data.conversion import to_python
from rollsift.data.identity import options_of, prompts_of
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.settings.flags import check
from rollsift.settings.prompts import PromptSettings

IDS = pa.list_(pa.int64())
_AT_ONCE = 1024


def check_tokenizer(settings: PromptSettings) -> None:
    for name in ("max_prompt_length", "keep_response"):
        check(settings.tokenizer or not getattr(settings, name), f"--{name} needs --tokenizer")
    if settings.tokenizer:
        load_tokenizer(settings.tokenizer)


def with_options_asked(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Puts the options of multiple choice into `prompt`, which then says what a model is asked."""
    asked = all_with_options(batch[columns.PROMPT], options_of(batch))
    return columns.replace(batch, columns.PROMPT, asked)


def prompts_and_tools(batch: pa.RecordBatch, as_chat: bool) -> tuple[list[Any], list[Any]]:
    stored, tools = prompts_of(batch), fields.find_any(batch.schema, fields.TOOLS)
    prompts = as_user_turns(stored) if as_chat else to_python(stored)
    if as_chat and columns.is_ours(batch.schema, columns.PROMPT_MESSAGES):
        fuller = to_python(batch[columns.PROMPT_MESSAGES])
        prompts = [turns or prompt for turns, prompt in zip(fuller, prompts, strict=True)]
    prompts = list(map(with_options, prompts, options_of(batch).to_pylist()))
    return prompts, to_python(fields.follow(batch, tools)) if tools else [None] * len(prompts)


def encode_prompts(batch: pa.RecordBatch, settings: PromptSettings, as_chat: bool) -> Outcome:
    if not settings.tokenizer:
        return Outcome(batch)
    tokenizer = load_tokenizer(settings.tokenizer)
    check(
        tokenizer.chat_template or not arrow_types.is_messages(prompts_of(batch).type),
        f"the prompts are messages, and {settings.tokenizer} has no chat template to encode them",
    )
    as_chat = as_chat and tokenizer.chat_template
    limit, truncation = settings.max_prompt_length, settings.truncation
    parts, whole, errors = [pa.array([], IDS)], [], []
    for start in range(0, batch.num_rows, _AT_ONCE):
        prompts, tools = prompts_and_tools(batch[start : start + _AT_ONCE], as_chat)
        with LOCK:
            encoded = encode(tokenizer, prompts, tools, settings.keep_response)
        parts.append(pa.array([ids and fit(ids, limit, truncation) for ids, _ in encoded], IDS))
        whole += [len(ids or ()) for ids, _ in encoded]
        errors += [error for _, error in encoded]
    ids, detail = pa.concat_arrays(parts), pa.array(errors, pa.string())
    lengths = arrow_types.lengths_of(ids)
    batch = columns.put(columns.put(batch, columns.PROMPT_IDS, ids), columns.PROMPT_LENGTH, lengths)
    sieve = Sieve(columns.put(batch, columns.TRUNCATED, lengths < whole), Kind.PROMPT)
    sieve.reject(columns.to_numpy(detail.is_valid()), Reason.ENCODE_FAILED, detail)
    if ids.null_count:
        counts = pa.array([f"{count} tokens" for count in whole])
        sieve.reject(columns.to_numpy(ids.is_null()), Reason.TOO_LONG, counts)
    return sieve.outcome()
