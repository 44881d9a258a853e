"""Tells a folder's files of rows from the settings and metrics that lie beside them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rollsift.data import columns, fields
from rollsift.errors import UserError
from rollsift.readers.jsonl.reader import JsonLinesReader, JsonReader
from rollsift.readers.layout import Layout
from rollsift.readers.reader import Reader, SourceFile
from rollsift.readers.sources import reader_for
from rollsift.readers.text import PEEK
from rollsift.settings.read import ReadSettings

_MOST_NAMED = 10
_KEY = re.compile(rb'"([^"\\]{1,80})"\s*:')


def holds_no_rows(file: SourceFile, settings: ReadSettings) -> bool:
    """Returns whether a file that cannot be read as rows is something else, and so no error."""
    reader_type = reader_for(file.format)
    if not file.is_incidental or not issubclass(reader_type, JsonLinesReader):
        return False
    reader = reader_type(file, settings)
    names = (*fields.USUAL_NAMES[columns.PROMPT], *fields.USUAL_NAMES[columns.RESPONSE], "role")
    names += tuple(filter(None, (settings.prompt_field, settings.response_field)))
    keys = {fields.normalise(key.decode(errors="replace")) for key in _KEY.findall(reader.head())}
    names_no_field = keys.isdisjoint(fields.normalise(n).rpartition(".")[2] for n in names)
    if isinstance(reader, JsonReader):
        return names_no_field or _is_one_object(reader)
    return names_no_field and _is_one_object(reader)


def _is_one_object(reader: JsonLinesReader) -> bool:
    records = good = 0
    try:
        for block in () if reader.is_array else reader.read(0, reader.ranges()[-1][1], PEEK):
            records, good = records + block.records, good + block.batch.num_rows
            if records > 1:
                break
    except UserError:
        return False
    return records == good == 1


def settings_among(files: Sequence[tuple[Reader, Layout]]) -> set[SourceFile]:
    """Finds the lone objects that are unlike the other rows, and only happen to have a prompt."""
    keys = {reader: frozenset(columns.visible(reader.schema)) for reader, _ in files}
    lone = {
        reader
        for reader, layout in files
        if isinstance(reader, JsonReader) and reader.file.is_incidental
        if not layout.whole_chats and _is_one_object(reader)
    }
    usual = {keys[reader] for reader in keys.keys() - lone}
    usual = usual or {each for each, _ in Counter(keys.values()).most_common(1)}

    def are_alike(own: frozenset[str], others: frozenset[str]) -> bool:
        return 2 * len(own & others) > len(own) or (others <= own and len(others) > 1)

    return {r.file for r in lone if not any(are_alike(keys[r], others) for others in usual)}


def left_out_warnings(files: Sequence[SourceFile], read: Sequence[SourceFile]) -> Iterator[str]:
    taken = {str(file) for file in read}
    names = sorted({name for file in files for name in (str(file), *file.unread)} - taken)
    if names:
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        yield (
            f"Left out: {', '.join(names[:_MOST_NAMED])}{more}. "
            "To read a file or a subfolder as rows, name it."
        )
