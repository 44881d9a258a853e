"""Decides whether a prompt holds a copy of a question, by what differs between their words.

A copy may lack or reword a little. It may not have another number, sign or function, nor ask about
the letters of another word.
"""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from rollsift.curation.tokens import FUNCTIONS, SIGNS, SPELT, Text, is_number, is_word, letters_of

# Under so many words, another word or a longer sentence makes another prompt.
_SHORT, _WORDS_IN_A_NUMBER = 13, 3
_LEAST_SENTENCE = 5  # words
# The shares of its words that may differ, and that a specific question may lack at its ends.
_REWORDED, _LEFT_OUT = 0.2, 0.5
_SPECIFIC = 30  # words, which no other question has by chance
_LONG_WORD = 6  # letters, from which one wrong letter is a typing error and not another word
_OFTEN_UNWRITTEN = {b"^", b"*", b"/"}
# LaTeX needs no braces between two digits, as in \log_23.
_DIGIT = re.compile(rb"\d(?:(?<!\d\d)(?!\d)|(?<=[_^]\d)|(?<=[_^]\d\d))")
_ENDED = re.compile(rb"[.?!]\s\Z|\n\Z")
_text = lru_cache(1)(Text)  # a prompt is compared with its candidates in a row


def is_verbatim(question: bytes, prompt: bytes) -> bool:
    """Returns whether the prompt has the question's very bytes, as whole sentences or lines."""
    before, found, after = prompt.partition(question.strip())
    return bool(found and _ENDED.search(before[-2:]) and _ENDED.search(found[-1:] + after[:1]))


class _Block(NamedTuple):
    """A run of tokens that the question and the prompt share."""

    own: int  # where it starts in the question
    theirs: int
    size: int


class _Edit(NamedTuple):
    """Tokens of the question, and those that the prompt has in their place."""

    lost: list[bytes]
    gained: list[bytes]
    is_aside: bool = False  # whether one side may have numbers where the other has none

    def changes_the_problem(self, prompt_has_signs: bool) -> bool:
        sides = (self.lost, self.gained)
        words = max(sum(map(is_word, side)) for side in sides)
        values = [[t for t in side if is_number(t) or t in FUNCTIONS] for side in sides]
        signs = [[t for t in side if t in SIGNS] for side in sides]
        if values[0] != values[1]:
            if not all(values):
                return not self.is_aside and words < _LEAST_SENTENCE
            is_parted = len(values[0]) != len(values[1]) and {*signs[0], *signs[1]} <= {b"^"}
            return not is_parted or b"".join(values[0]) != b"".join(values[1])
        if self.is_aside or words > 1:
            return False
        lost, gained = (Counter(side) for side in signs)
        if lost - gained and gained - lost:
            return True
        one_sided = {*(lost - gained), *(gained - lost)} - _OFTEN_UNWRITTEN
        return prompt_has_signs and not words and bool(one_sided)

    def swaps_an_operand(self, question: Text, prompt: Text) -> bool:
        end = 1 if self.is_aside else None  # of what lies beyond the copy, only a word it quotes
        return (
            not question.operands.isdisjoint(self.lost[:end])
            and not prompt.operands.isdisjoint(self.gained[:end])
            and not self.is_spelling()
        )

    def size(self) -> float:
        """Returns how many words differ. One that is only added counts for a third."""
        return max(_size(self.lost), _size(self.gained) / 3)

    def is_spelling(self) -> bool:
        """Returns whether the sides differ only in spaces, signs, an article or a typing error."""
        lost, gained = (
            b"".join(token for token in side if token not in SIGNS) for side in self[:2]
        )
        if lost == gained or {lost, gained} <= {b"", b"a", b"an", b"the"}:
            return True
        if len(self.lost) != 1 or len(lost) < _LONG_WORD or not lost.isascii():
            return False
        same = SequenceMatcher(None, lost, gained).get_matching_blocks()
        return max(len(lost), len(gained)) - sum(block.size for block in same) <= 1


class Question:
    """A benchmark's question, as prompts are compared with it."""

    def __init__(self, content: bytes) -> None:
        self._text = Text(content)
        self._tokens = tokens = self._text.tokens
        self._size = _size(tokens)
        self._letters = _letters(tokens)
        self.is_specific = self._size >= _SPECIFIC
        self._asks = content.rstrip().endswith(b"?")
        self._least_rest = max(_SPECIFIC, (1 - _LEFT_OUT) * self._size)
        most_lost = max(_REWORDED * self._size, self._size - (1 - _REWORDED) * self._least_rest)
        # From its first number, and until enough is said, a question can only be reworded.
        start = next((at for at, token in enumerate(tokens) if is_number(token)), len(tokens))
        end = sum(size <= self._least_rest for size in accumulate(map(_words_in, tokens)))
        self._checks = [
            (_clues(tokens[start:end], content), max(1, _REWORDED * self._size)),
            (_clues(tokens, content), max(1, most_lost)),
        ]

    def _may_be_in(self, letters: bytes, digits: set[bytes]) -> bool:
        """Rules out most prompts by their letters and digits alone, which takes far less time."""
        for clues, allowed in self._checks:
            for clue, size in clues:
                if clue in (digits if len(clue) == 1 else letters):
                    continue
                if clue not in SPELT or not any(map(letters.__contains__, SPELT[clue])):
                    allowed -= size
                    if allowed < 0:
                        return False
        return True

    def is_in(self, content: bytes) -> bool:
        if not self._may_be_in(*_letters_and_digits(content)):
            return False
        prompt = _text(content)
        own, theirs = self._tokens, prompt.tokens
        places = [at for at, token in enumerate(theirs) if [token] == own[:1]]
        if whole := [at for at in places if theirs[at : at + len(own)] == own]:
            return any(self._fits(prompt, [_Block(0, at, len(own))]) for at in whole)
        matcher = SequenceMatcher(None, own, theirs, autojunk=False)
        blocks = _without_strays([_Block(*block) for block in matcher.get_matching_blocks()[:-1]])
        return bool(blocks) and self._fits(prompt, blocks)

    def _fits(self, prompt: Text, blocks: list[_Block]) -> bool:
        first, last = blocks[0], blocks[-1]
        head, start = self._edits_beyond(prompt, first.own, first.theirs, -1)
        tail, end = self._edits_beyond(prompt, last.own + last.size, last.theirs + last.size, 1)
        inner = [self._edit_between(prompt, *pair) for pair in pairwise(blocks)]
        edits = [*head, *inner, *tail]
        has_signs = not SIGNS.isdisjoint(prompt.tokens[start:end])
        if (
            any(edit.changes_the_problem(has_signs) for edit in edits)
            or any(edit.swaps_an_operand(self._text, prompt) for edit in edits)
            or prompt.formula_goes_on(start, -1)
            or prompt.formula_goes_on(end, 1)
        ):
            return False
        if self._size < _SHORT:
            return all(edit.is_spelling() for edit in edits) and self._stands_alone(
                prompt, start, end
            )
        before, within, after = (
            sum(edit.size() for edit in part if not edit.is_spelling())
            for part in (head, inner, tail)
        )
        if before + within + after <= _REWORDED * self._size:
            return True
        # Publishers change how the answer is asked for, and leave out a preamble without numbers.
        is_preamble = not any(is_number(token) for edit in head for token in edit.lost)
        rest = self._size - after - before * is_preamble
        differs = within + before * (not is_preamble)
        return rest >= self._least_rest and differs <= _REWORDED * rest

    def _stands_alone(self, prompt: Text, start: int, end: int) -> bool:
        """Returns whether these tokens are a whole sentence, or a question that ends one."""
        is_sentence = self._size >= _LEAST_SENTENCE
        begins = prompt.may_begin(start) or (
            is_sentence and (self._asks or prompt.has_capital_at(start))
        )
        return begins and (prompt.may_end(end) or (is_sentence and prompt.has_capital_at(end)))

    def _edit_between(self, prompt: Text, one: _Block, other: _Block) -> _Edit:
        lost = self._tokens[one.own + one.size : other.own]
        gained = prompt.tokens[one.theirs + one.size : other.theirs]
        # "All six circles" for "all circles" only repeats a number that both texts have.
        is_repeat = is_word(self._tokens[other.own]) and all(
            token in self._tokens and token in prompt.tokens for token in lost + gained
        )
        return _Edit(lost, gained, is_repeat and not (lost and gained))

    def _edits_beyond(
        self, prompt: Text, own: int, theirs: int, step: int
    ) -> tuple[list[_Edit], int]:
        """Compares what lies before the first match, or after the last, with as much of the prompt.

        Also returns the place in the prompt where the copy begins or ends.
        """
        near = self._text.reach(own, step, self._letters, within_sentence=True)
        far = self._text.reach(near, step, self._letters)
        lost = self._text.between(own, near), self._text.between(near, far)
        edge = prompt.reach(theirs, step, _letters(lost[0]), within_sentence=True)
        gained = prompt.between(theirs, edge)
        further = prompt.between(edge, prompt.reach(edge, step, _letters(lost[1])))
        return [_Edit(lost[0], gained), _Edit(lost[1], further, is_aside=True)], edge


def _without_strays(blocks: list[_Block]) -> list[_Block]:
    """Leaves out the few words at either end that match something far off, by chance."""
    for end, inner in ((0, 1), (-1, -2)):
        while len(blocks) > 1 and blocks[end].size < _LEAST_SENTENCE:
            outer, other = blocks[end], blocks[inner]
            if abs((outer.theirs - outer.own) - (other.theirs - other.own)) <= 2 * outer.size:
                break
            del blocks[end]
    return blocks


def _size(tokens: Sequence[bytes]) -> float:
    return sum(map(_words_in, tokens))


def _words_in(token: bytes) -> float:
    if is_number(token):
        return _WORDS_IN_A_NUMBER
    return 0.5 if len(token) == 3 and not token.isascii() else token not in SIGNS


def _letters(tokens: Sequence[bytes]) -> int:
    return sum(map(len, tokens))


def _clues(tokens: list[bytes], content: bytes) -> list[tuple[bytes, int]]:
    """Returns the numbers, bits of formulas and words, each with its rough size in words."""
    written = letters_of(content)
    clues = [(token, _WORDS_IN_A_NUMBER) for token in tokens if token.isdigit()]
    for is_prose, run in groupby((token for token in tokens if token not in SIGNS), is_word):
        if not is_prose and len(parts := list(run)) > 4:
            bits = (b"".join(parts[at : at + 3]) for at in range(0, len(parts) - 2, 2))
            clues += [(bit, 2) for bit in bits if bit in written]
    return clues + [(token, 1) for token in tokens if is_word(token) and token != b"find"]


@lru_cache(1)
def _letters_and_digits(content: bytes) -> tuple[bytes, set[bytes]]:
    """Returns the letters of a prompt, and the digits that may be numbers of their own."""
    return letters_of(content), set(_DIGIT.findall(content))
