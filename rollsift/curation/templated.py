"""Gives a chat, and the text that a trainer dumped of it, the same key to be joined on.

verl applies the chat template with the opening of the answer, and decodes the tokens without the
special ones. Its tools, its `enable_thinking` and the day of the run also get into that text, and
are not in the training set. So both sides are brought to the text without them.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from itertools import product, takewhile
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation.tokenizer import LOCK, load_tokenizer
from rollsift.data import columns, identity, keys
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistics
from rollsift.groups.joining import TEMPLATE_KEY, TEMPLATES

# Words that a template and a tokenizer pass on as they are, and so show where a value goes.
_SYSTEM, _USER, _DATE, _TOOLS = (f"qzq{name}qzq" for name in ("system", "user", "date", "tools"))
_SAID = re.compile(f"({_SYSTEM}|{_USER})")
_GAP = re.compile(f"({_SYSTEM}|{_USER}|{_DATE}|{_TOOLS})")
_A_DAY = re.compile(r"\d{4}-\d\d-\d\d|\d\d [A-Z][a-z]{2} \d{4}")
_FILLINGS = {
    _SYSTEM: f"(?P<{_SYSTEM}>.+?)",
    _USER: f"(?P<{_USER}>.+?)",  # to the end of the last turn, if there are more
    _DATE: f"(?:{_A_DAY.pattern})",
    _TOOLS: ".+?",
}
_NO_FURTHER_TOOL = r'(?!\{\s*"type": "function")'
_MEDIA_TAGS = re.compile("<image>|<video>")  # verl puts special tokens in their place
_AT_ONCE = 1024


class _Frame(NamedTuple):
    """What a template puts around the messages with some settings, and with none."""

    pattern: re.Pattern[str]
    plain: str


def key_chats(batch: pa.RecordBatch, tokenizer: str) -> Outcome:
    """Adds the key to prompts that `EncodePrompts` has had."""
    texts: list[str] = []
    for start in range(0, batch.num_rows, _AT_ONCE):
        ids = batch[columns.PROMPT_IDS][start : start + _AT_ONCE].to_pylist()
        with LOCK:
            texts += load_tokenizer(tokenizer).batch_decode(ids, skip_special_tokens=True)
    return Outcome(columns.put(batch, TEMPLATE_KEY, _keys(texts, tokenizer)))


def key_texts(batch: pa.RecordBatch, tokenizer: str) -> Outcome:
    """Adds the key to rollouts. Some trainers leave the special tokens in."""
    distinct = pc.dictionary_encode(keys.key_of(batch[columns.PROMPT]))
    markers = _markers(tokenizer)
    texts = [key.decode(errors="replace") for key in distinct.dictionary.to_pylist()]
    texts = [_decoded(t, tokenizer) if any(m in t for m in markers) else t for t in texts]
    batch = columns.put(batch, TEMPLATE_KEY, _keys(texts, tokenizer).take(distinct.indices))
    return Outcome(batch, statistics=Statistics().add(TEMPLATES, {tokenizer}))


def _keys(texts: list[str], tokenizer: str) -> pa.Array:
    frames = _frames(tokenizer)
    plain = [_plain(_MEDIA_TAGS.sub("", text).strip(), frames) for text in texts]
    return keys.ids_of(identity.word_keys(pa.array(plain, pa.large_string())))


def _plain(text: str, frames: list[_Frame]) -> str:
    for frame in frames:
        if found := frame.pattern.match(text):
            said = found.groupdict()
            return "".join(said.get(part, part) for part in _SAID.split(frame.plain))
    return text


@functools.cache
def _frames(tokenizer: str) -> list[_Frame]:
    """Returns the template's frames, the longest first.

    A shorter one may take what a longer one adds for a message.
    """
    found: dict[str, str] = {}
    system, user = {"role": "system", "content": _SYSTEM}, {"role": "user", "content": _USER}
    thinking: list[dict[str, bool]] = [{}, {"enable_thinking": False}, {"enable_thinking": True}]
    for turns, settings in product(([system, user], [user]), thinking):
        render = functools.partial(_rendered, tokenizer, turns)
        # A template may refuse a system message or tools, with any error.
        with contextlib.suppress(Exception):
            plain = render()
            found.setdefault(render(**settings), plain)
            both = (render(tools=tools, **settings) for tools in _unlike_tools())
            found.setdefault(_around_tools(*both), plain)
    return [
        _Frame(_pattern(text), found[text])
        for text in sorted(found, key=len, reverse=True)
        if _USER in text and sorted(_SAID.findall(text)) == sorted({*_SAID.findall(found[text])})
    ]


def _pattern(text: str) -> re.Pattern[str]:
    """Compiles a frame's text to a pattern.

    A gap ends where the next words first fit, which keeps the search linear.
    """
    first, *rest = _GAP.split(text)
    steps = [
        _FILLINGS[gap] + re.escape(after) + _NO_FURTHER_TOOL * (gap == _TOOLS)
        for gap, after in zip(rest[::2], rest[1::2], strict=True)
    ]
    steps[-1] += r"\Z"
    return re.compile(re.escape(first) + "".join(f"(?>{step})" for step in steps), re.DOTALL)


def _unlike_tools() -> Iterator[list[dict[str, Any]]]:
    for names, kind, more in (("a", "string", {}), ("xy", "integer", {"strict": False})):
        argument = {names: {"type": kind, "description": names}}
        parameters = {"type": "object", "properties": argument, "required": [names] * len(more)}
        functions = ({"name": n, "description": n, "parameters": parameters, **more} for n in names)
        yield [{"type": "function", "function": function} for function in functions]


def _around_tools(one: str, other: str) -> str:
    """Returns what two texts with different tools have in common."""
    parts = []
    for a, b in zip(_SAID.split(one), _SAID.split(other), strict=True):
        before = _same_start(a, b)
        after = _same_start(a[len(before) :][::-1], b[len(before) :][::-1])[::-1]
        parts.append(a if a == b else before + _TOOLS + after)
    return "".join(parts)


def _same_start(a: str, b: str) -> str:
    return "".join(
        x for x, _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))
    )


def _rendered(tokenizer: str, turns: list[dict[str, str]], **settings: Any) -> str:
    with LOCK:
        text = load_tokenizer(tokenizer).apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True, **settings
        )
    return _A_DAY.sub(_DATE, _decoded(text, tokenizer).strip())


def _decoded(text: str, tokenizer: str) -> str:
    with LOCK:
        policy = load_tokenizer(tokenizer)
        ids = policy(text, add_special_tokens=False, verbose=False)["input_ids"]
        return policy.decode(ids, skip_special_tokens=True)


@functools.cache
def _markers(tokenizer: str) -> list[str]:
    """Returns the special tokens that the template writes."""
    with LOCK:
        policy = load_tokenizer(tokenizer)
        added = policy.added_tokens_decoder.values()
        written = f"{policy.chat_template}{policy.bos_token}{policy.eos_token}"
        return [token.content for token in added if token.special and token.content in written]
