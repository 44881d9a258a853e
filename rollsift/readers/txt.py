"""Prompts, one to a line."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import pyarrow as pa

from rollsift.data.columns import PROMPT
from rollsift.data.reasons import Kind
from rollsift.readers.reader import Block, complaint, encoding_fault
from rollsift.readers.text import TextReader


class TxtReader(TextReader):
    """Reads a prompt from each line that is not blank.

    A line that starts with # is a row, which is rejected later.
    """

    kinds = (Kind.PROMPT,)
    strips_prompts = has_comments = True
    counts_comments = True  # as runs have since 0.3.0, whose rows are numbered accordingly

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        for data in self.owned(start, end, block_bytes):
            # Files that were concatenated keep their byte-order marks.
            lines = [line.removeprefix(BOM_UTF8) for line in data.splitlines()]
            lines = [line for line in lines if line.strip()]
            if not self.counts_comments:
                lines = [line for line in lines if not line.lstrip().startswith(b"#")]
            faults = enumerate(map(encoding_fault, lines))
            malformed = {i: complaint(fault, lines[i]) for i, fault in faults if fault}
            good = [line for i, line in enumerate(lines) if i not in malformed]
            block = Block(pa.record_batch({PROMPT: pa.array(good, pa.string())}), malformed)
            yield self.noting_a_cut(block, data)
