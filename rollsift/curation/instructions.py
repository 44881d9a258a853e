"""Separates the question of each item of a benchmark from what its publisher put around it.

That is the instruction that the items share, a number or marks, a drawing, and lettered options.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

from rollsift.curation.tokens import DRAWING, letters_of

_SHARED_BY = 0.05  # of a file's items; their common beginning or end is then an instruction
# What fewer share may be the setting of some questions, which mean nothing without it.
_MANY = 10
_LEAST_INSTRUCTION = 6  # words, for one that no punctuation sets off
_LONG_QUESTION, _LEAST_QUESTION = 8, 2

_PIECE = re.compile(rb"(?<=[\n?!:.])(?=\s)(?!\n)|(?<=\n)|(?= [A-Z][a-z])")
_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]+")
_MARKS = rb"[(\[] *\d+ *(?:marks?|points?|pts?|\xe5\x88\x86)\.? *[)\]]"
_NUMBER = rb"(?:problem|question|exercise|example|task|q)\b ?#?[\d.-]*\d[.:)]?"
_NUMBER += rb"|\(?[a-z]?\d{1,3}(?:[.-]\d+)*[.)](?!\S)|\d+(?:\.\d+)*-\d+\."
_OPENING = re.compile(rb"\s*(?:(?:%s|%s|<(?:image|video|audio)\w*>)\s*)+" % (_NUMBER, _MARKS), re.I)
_CLOSING = re.compile(rb"%s\W*\Z" % _MARKS)
_LETTER = re.compile(
    rb"(?<![A-Za-z])\( *([A-J]) *\}? *\)|(?<!\S)([A-J])[).:]|(?<![^\n])\(?([a-j])[).] "
)
_LEAST_OPTIONS = 3  # where they share a line


def questions_in(texts: Sequence[bytes]) -> tuple[list[bytes], list[list[bytes]]]:
    """Returns the question of each of a benchmark's items, and the options that its text holds."""
    parts = [stem_and_options(text) for text in texts]
    stems = _without_instructions([stem for stem, _ in parts])
    return list(map(_without_labels, stems)), [options for _, options in parts]


def _without_instructions(texts: Sequence[bytes]) -> list[bytes]:
    """Returns the items of a file without the opening and closing sentences that others share."""
    pieces = {text: _PIECE.split(text) for text in texts}
    keys = {tuple(map(letters_of, each)) for each in pieces.values()}
    distinct = len({b"".join(each) for each in keys})
    shared = Counter(key for each in keys for key in set(each))
    some, many = max(2, _SHARED_BY * distinct), max(2, min(_MANY, distinct))

    def is_shared(piece: bytes, least: float) -> bool:
        if not (key := letters_of(piece)):
            return True
        may_be_a_setting = _has_digit(piece) and (distinct < 3 or shared[key] < distinct)
        return shared[key] >= (max(least, _MANY) if may_be_a_setting else least)

    def own_words(each: list[bytes]) -> bytes:
        for least in sorted({some, many}):
            are_shared = [is_shared(piece, least) for piece in each]
            start = _instruction(each, are_shared, 1)
            end = len(each) - _instruction(each, are_shared, -1)
            if end - start == len(each):
                break
            left = _count_words(each[start:end])
            is_long = _count_words(each) - left >= _LONG_QUESTION
            is_plainly_one = least >= many and (least >= some or is_long)
            if left >= (_LEAST_QUESTION if is_plainly_one else _LONG_QUESTION):
                return b"".join(each[start:end])
        return b"".join(each)

    own = {text: own_words(each) for text, each in pieces.items()}
    return [own[text] for text in texts]


def _instruction(pieces: list[bytes], is_shared: list[bool], step: int) -> int:
    """Returns how many pieces to leave out at the beginning, or with a step of -1 at the end."""
    count = len(list(takewhile(bool, is_shared[::step])))
    while 0 < count < len(pieces):
        before = pieces[count - 1 if step > 0 else -count - 1]
        run = _count_words(pieces[::step][:count])
        if before.rstrip(b" ")[-1:] in b"\n?!:." or run >= _LEAST_INSTRUCTION:
            break
        count -= 1
    return count


def _without_labels(text: bytes) -> bytes:
    start = found.end() if (found := _OPENING.match(text)) else 0
    bare = _CLOSING.sub(b"", text[start:])
    return bare if _count_words([bare]) >= _LEAST_QUESTION else text


def stem_and_options(text: bytes) -> tuple[bytes, list[bytes]]:
    """Takes the lettered options out of a text. The source of a drawing counts as one more."""
    drawings = DRAWING.findall(text)
    text = DRAWING.sub(b"\n", text) if drawings else text
    run: list[re.Match[bytes]] = []
    best = run
    labels = list(_LETTER.finditer(text))
    begin_lines = [label for label in labels if text[label.start() - 1] == ord("\n")]
    for label in begin_lines if len(begin_lines) >= _LEAST_OPTIONS else labels:
        place = label[label.lastindex or 0].lower()[0] - ord("a")
        if place == 0:
            run = [label]
        elif place == len(run):
            run.append(label)
            on_lines = all(text[each.start() - 1] == ord("\n") for each in run)
            best = run if len(run) >= _LEAST_OPTIONS or (on_lines and not label[3]) else best
    if not best or not letters_of(text[: best[0].start()]):
        return text, drawings
    last, _, rest = text[best[-1].end() :].lstrip().partition(b"\n")
    options = [text[one.end() : other.start()] for one, other in pairwise(best)]
    return text[: best[0].start()] + b"\n" + rest, [*options, last, *drawings]


def without_letter(option: bytes) -> bytes:
    return option[found.end() :] if (found := _LETTER.match(option)) else option


def _count_words(pieces: list[bytes]) -> int:
    return len(_WORD.findall(b" ".join(pieces)))


def _has_digit(text: bytes) -> bool:
    return len(text.translate(None, b"0123456789")) < len(text)
