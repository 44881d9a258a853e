"""The kept prompts, as flow-GRPO's data sets read them."""

import re

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, as_written, columns, messages
from rollsift.data.conversion import to_python
from rollsift.data.identity import joined_prompts
from rollsift.output.exports.export import Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import prompt_chats

_LINE_BREAK = re.compile(r"\s*[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*")  # all of `splitlines`


class FlowGrpo(ExportFormat):
    """Exports a prompt on each line, and beside that an object with the prompt's other columns."""

    after_filter = of_prompts = True
    files = ("{split}.txt", "{split}_metadata.jsonl")

    def choose(self, candidates: Candidates) -> Chosen:
        rows, batch = candidates.starts, candidates.batch
        stored = joined_prompts(batch)
        stored = batch[columns.PROMPT] if stored is None else stored
        if arrow_types.is_text(stored.type):
            texts = to_python(stored.take(rows).fill_null(""))
        else:
            chats = prompt_chats(candidates, rows, stored)
            texts = [messages.all_words(m for m in c if m["role"] == messages.USER) for c in chats]
        lines = pa.array([_LINE_BREAK.sub(" ", text).strip() for text in texts], pa.string())
        is_blank = np.array([not text.strip() for text in texts], bool)
        rows = candidates.without(rows, is_blank, "no_text")
        ours = [f.name for f in batch.schema if columns.marked(f, columns.OURS)]
        unwanted = [columns.PROMPT, *[columns.RESPONSE] * candidates.is_scored]
        unwanted += [name for name in ours if not name.startswith(columns.MASKS)]
        theirs = as_written.shown(columns.without(batch, *unwanted)).take(rows)
        return Chosen(rows, {columns.PROMPT: lines.filter(~is_blank)}, theirs)
