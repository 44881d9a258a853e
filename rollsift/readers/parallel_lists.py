"""Tells the lists that hold an item for each of a row's responses from those of its prompt."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, fields
from rollsift.data.columns import PROMPT, RESPONSE
from rollsift.readers.layout import Layout, holds_several

# Words in the names of lists, which tell where their lengths cannot.
_OF_THE_PROMPT = re.compile(
    r"(^|_)(choices|options|tests?|test_?cases|tags|keywords|topics|categories|hints|nums|numbers"
    r"|aliases|references|contexts?|documents|passages|targets|rubrics?|criteria|constraints"
    r"|instruction_id|kwargs|prompt|input|golden|history)(_|$)"
)
_OF_THE_RESPONSES = re.compile(
    "score|reward|rating|reason|rationale|correct|pass|model|pred|extract|response|completion"
    "|generation|output|result|verif|judg|advantage|logprob|finish|status|label|length"
)


def parallel_lists(sample: pa.RecordBatch, layout: Layout) -> dict[str, bool]:
    """Returns, for each list that may be split with the responses, whether it is always as long."""
    responses = _responses(sample, layout)
    if responses is None:
        return {}
    never = [layout.paths.get(name) for name in (PROMPT, RESPONSE)]
    # Where even the prompts are a list, the row has nothing of its own.
    has_one_prompt = not layout.several_prompts
    if has_one_prompt:
        never += [layout.paths.get("ground_truth")]
        never += [fields.find(sample.schema, name) for name in ("tools", *fields.MEDIA)]
    verdicts = {}
    for name in columns.visible(sample.schema):
        values, plain = sample[name], fields.normalise(name)
        if not arrow_types.is_list(values.type) or (name,) in never:
            continue
        # open-r1 has a chat of two turns beside, mostly, two generations.
        chat = plain in fields.CHATS and arrow_types.is_messages(values.type)
        named = _OF_THE_PROMPT.search(plain) and not _OF_THE_RESPONSES.search(plain)
        if not has_one_prompt or not (chat or (named and not _varies(responses))):
            verdicts[name] = not out_of_step(values, responses).any()
    return verdicts


def doubts(sample: pa.RecordBatch, layout: Layout, verdicts: dict[str, bool]) -> Iterator[str]:
    """Yields a warning for each list that only its length assigns to the responses."""
    responses = _responses(sample, layout)
    if responses is None or layout.several_prompts or _varies(responses):
        return
    for name, is_split in verdicts.items():
        is_scores = arrow_types.is_number(sample[name].type.value_type)
        if is_split and not is_scores and not _OF_THE_RESPONSES.search(fields.normalise(name)):
            yield (
                f"the list {name!r} is as long as that of the responses, so each response got one "
                f"item of it. If it belongs to the prompt, name it {'prompt_' + name!r}"
            )


def _responses(sample: pa.RecordBatch, layout: Layout) -> pa.Array | None:
    if RESPONSE not in layout.paths or layout.requests or layout.batch_results:
        return None
    responses = fields.follow(sample, layout.paths[RESPONSE])
    return responses if layout.several_messages or holds_several(responses) else None


def _varies(responses: pa.Array) -> bool:
    return len(set(arrow_types.lengths_of(responses).tolist()) - {0}) > 1


def out_of_step(values: pa.Array, responses: pa.Array) -> np.ndarray:
    wanted = arrow_types.lengths_of(responses)
    found = arrow_types.lengths_of(values) if arrow_types.is_list(values.type) else -1
    return columns.to_numpy(values.is_valid()) & (wanted > 0) & (found != wanted)
