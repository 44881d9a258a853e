"""The keys under which prompts meet the history's visits, and what tells apart those of one key.

A trainer puts a chat template, a system message and tools around a question, and a run's groups/
has a chat as one text. So a prompt is offered in each form that it may have taken.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import templated, verdicts
from rollsift.curation.prompts import encode_prompts
from rollsift.data import arrow_types, chat, columns, fields, identity, keys
from rollsift.data.conversion import as_text
from rollsift.data.group_facts import prompts_as_text
from rollsift.groups.joining import TEMPLATE_KEY
from rollsift.settings.prompts import PromptSettings

BY_QUESTION, BY_TEMPLATE, BY_ID = range(3)  # the later, the surer
WAY, NAME, TASK, ID = "way", "name", "task", "id"
WORDS, WHOLE, RENDERED, GOLD, OPTIONS = "words", "whole", "rendered", "gold", "options"
AS_ASKED = "as asked"  # marks the second key of a visit, with its --prompt_template
HINTS = (WHOLE, RENDERED, GOLD)  # which choose among prompts, but rule none out
PARTS = (OPTIONS, "tools", *fields.MEDIA)
KEYED = pa.schema(
    {verdicts.KEY: pa.uint64(), WAY: pa.int8(), NAME: keys.DIGEST}
    | dict.fromkeys((TASK, ID, WORDS, AS_ASKED, *HINTS, *PARTS), pa.uint64())
)
_ROW = columns.WORKING + "row"

Keyed = tuple[pa.RecordBatch, np.ndarray]  # with the row that each is of


def key_prompts(prompts: pa.RecordBatch, policy: PromptSettings | None) -> Iterator[Keyed]:
    """Yields the prompts under each of their keys. `policy` has the trainer's tokenizer."""
    prompts = _with_text_gold(columns.without(prompts, columns.RESPONSE))
    task = keys.extend(identity.prompt_keys(prompts), [(GOLD, identity.gold_keys(prompts))])
    forms, seen = [prompts], list[pa.Array]()
    if (plain := identity.untemplated(prompts)) is not prompts:
        forms.append(plain)
    for form in forms:
        known = {TASK: _hashes(task), WHOLE: _hashes(identity.prompt_digests(_as_chats(form)))}
        rendered = _rendered(form, policy) if policy else None
        flat = prompts_as_text(form[columns.PROMPT])
        for said in (_questions(form), flat):
            if not any(said.cast(pa.large_string()).equals(s) for s in seen if _is_text(said)):
                seen += [said.cast(pa.large_string())] if _is_text(said) else []
                yield from _keyed(form, said, known, rendered)
                rendered = None


def key_visits(
    visits: pa.RecordBatch, tokenizer: str | None, digests: pa.Array | None
) -> Iterator[Keyed]:
    """Yields the history's rows under their keys. A run's groups have their prompts' `digests`."""
    if columns.PROMPT not in visits.schema.names:
        visits = visits.append_column(columns.PROMPT, pa.nulls(len(visits), pa.string()))
    visits, rendered = _with_text_gold(visits), None
    if tokenizer and _is_text(texts := visits[columns.PROMPT]):
        filled = pa.record_batch({columns.PROMPT: texts.fill_null("")})
        rendered = templated.key_texts(filled, tokenizer).kept[TEMPLATE_KEY]
    as_asked, visits = visits, _as_chats(identity.untemplated(visits))
    said = _questions(visits)
    task = keys.key_of(visits[columns.TASK] if columns.TASK in visits.schema.names else said)
    whole = identity.prompt_digests(visits) if digests is None else digests
    known = {TASK: _hashes(task), WHOLE: _hashes(whole)}
    yield from _keyed(visits, said, known, rendered)
    if columns.optional(visits, columns.UNTEMPLATED_PROMPT).null_count < len(visits):
        # For prompts that have the template in their text, as those of a flow_grpo export do.
        known[AS_ASKED] = pa.array(np.ones(len(visits), np.uint64))
        for keyed, rows in _keyed(as_asked, _questions(as_asked), known, None):
            if keyed[WAY][0].as_py() == BY_QUESTION:
                yield keyed, rows


def _keyed(
    batch: pa.RecordBatch, said: pa.Array, known: dict[str, pa.Array], rendered: pa.Array | None
) -> Iterator[Keyed]:
    asked = columns.replace(columns.without(batch, columns.BARE_PROMPT), columns.PROMPT, said)
    stems, options = identity.stems_and_options(asked)
    ids = keys.key_of(identity.prompt_ids(batch))
    named = {name: keys.key_of(values) for name, values in identity.parts_of(batch, by_path=True)}
    named |= {OPTIONS: options, ID: ids, WORDS: stems, GOLD: identity.gold_keys(batch)}
    named |= {} if rendered is None else {RENDERED: keys.key_of(rendered)}
    known = known | {name: _hashes(key) for name, key in named.items()}
    for way, key in ((BY_QUESTION, stems), (BY_TEMPLATE, named.get(RENDERED)), (BY_ID, ids)):
        if key is None or not len(rows := np.flatnonzero(columns.to_mask(key.is_valid()))):
            continue
        names = keys.digests_of(keys.composite(len(rows), [(str(way), key.take(rows))]))
        # Rendered text has its options in it.
        own = {n: v.take(rows) for n, v in known.items() if (n, way) != (OPTIONS, BY_TEMPLATE)}
        own |= {verdicts.KEY: keys.hashes_of(names), NAME: names}
        own |= {WAY: np.full(len(rows), way, np.int8)}
        arrays = [own.get(field.name, pa.nulls(len(rows), field.type)) for field in KEYED]
        yield pa.record_batch(arrays, schema=KEYED), rows


def _rendered(prompts: pa.RecordBatch, policy: PromptSettings) -> pa.Array:
    """Returns the key of each prompt in the chat template, or null if it cannot be encoded."""
    if policy.truncation == "delete":
        policy = replace(policy, max_prompt_length=None)
    rows = pa.array(np.arange(len(prompts)))
    encoded = encode_prompts(columns.put(prompts, _ROW, rows), policy, as_chat=True).kept
    found = templated.key_chats(encoded, str(policy.tokenizer)).kept[TEMPLATE_KEY]
    return found.take(pc.index_in(rows, encoded[_ROW]))


def _questions(batch: pa.RecordBatch) -> pa.Array:
    """Returns what the user asks, with any --prompt_template that the prompt is in."""
    said = identity.questions(pa.record_batch({columns.PROMPT: identity.prompts_of(batch)}))
    return pc.if_else(pc.equal(said, ""), None, said) if _is_text(said) else said


def _as_chats(batch: pa.RecordBatch) -> pa.RecordBatch:
    prompts = batch[columns.PROMPT]
    if _is_text(prompts) and chat.is_templated(prompts).any():
        return columns.replace(batch, columns.PROMPT, chat.as_chats(prompts))
    return batch


def _with_text_gold(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Makes text of the golds, as a run's groups have them."""
    golds = as_text(columns.optional(batch, columns.GROUND_TRUTH))
    return columns.put(
        columns.without(batch, columns.GROUND_TRUTH, columns.PROMPT_DIGEST),
        columns.GROUND_TRUTH,
        golds,
    )


def _is_text(values: pa.Array) -> bool:
    return arrow_types.is_text(values.type)


def _hashes(key: pa.Array) -> pa.Array:
    if key.null_count == len(key):
        return pa.nulls(len(key), pa.uint64())
    return pa.array(keys.hashes_of(key), mask=columns.to_mask(key.is_null()))
