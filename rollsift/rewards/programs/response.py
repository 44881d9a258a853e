"""Takes the program from a model's response."""

import ast
import builtins
import re
import textwrap
from collections.abc import Collection, Mapping
from typing import Any

from rollsift.data.final_words import reasoning_end, without_end_tokens

from . import syntax

_FENCE = re.compile(r"([ \t]*+)(`{3,}+|~{3,}+)[ \t]*+([^\s`]*+)[^`]*+")
_FENCE_AFTER_PROSE = re.compile(r"()[^`]*+(`{3,}+)(py\w*+)\s*+", re.IGNORECASE)
_PYTHON_LABEL = re.compile(r"(py|python)[\d.]*(:.*)?|", re.IGNORECASE)
_ANSWER_TAG = re.compile(r"^[ \t]*<answer>|</answer>\s*\Z", re.MULTILINE)
_READS_INPUT = re.compile(r"\binput\b|stdin|\bopen\(0|\bos\.read\(0")
_WRITES_OUTPUT = re.compile(r"\bprint\b|stdout|\bopen\(1|\bos\.write\(1")
_BRINGS_ITS_INPUT = re.compile(
    r"stdin\s*=\s*(io\.)?StringIO\((?!sys)|import (subprocess|unittest)|from (subprocess|unittest)"
)


def stub_of(prompt: Any) -> str:
    """Returns the Python that a prompt asks to have completed, or "" if it is prose."""
    turns = texts_of(prompt)[::-1]
    for text in (t for turn in turns for t in (turn, *reversed(_fenced_blocks(turn)))):
        text = text.rstrip() + "\n"
        # A signature without a docstring needs a body to be Python.
        for source in (text, text + "    pass\n", text + "        pass\n"):
            tree = syntax.parse(source)
            if tree and tree.body and isinstance(tree.body[-1], syntax.Definition):
                return source
    return ""


def texts_of(prompt: Any) -> list[str]:
    """Returns the text of each message or part. Joined, prose would spoil the Python."""
    if isinstance(prompt, Mapping):
        return texts_of(prompt.get("content") or prompt.get("text"))
    if isinstance(prompt, list):
        return [text for item in prompt for text in texts_of(item)]
    return [prompt] if isinstance(prompt, str) else []


def program_of(response: str, stub: str, wanted: Collection[str]) -> list[str]:
    """Returns the sources to run in order in one module; none if the response holds no program.

    `wanted` are the names that the tests need. Without any, the program is a script.
    """
    answer = without_end_tokens(response[reasoning_end(response) :]).replace("\r\n", "\n")
    answer = _ANSWER_TAG.sub("", answer)
    # Text that is Python as it stands has fences only inside its strings.
    blocks = [answer]
    if not syntax.parse(answer):
        # What precedes the first fence is code if the prompt had opened a block.
        blocks = [answer.partition("\n```")[0], *_fenced_blocks(answer)]
    whole = [(text, tree) for b in blocks if (tree := syntax.parse(text := textwrap.dedent(b)))]

    if not wanted:
        # Sample output such as `42` is Python too, but calls nothing.
        scripts = [i for i, (_, tree) in enumerate(whole) if _calls_something(tree)]
        return _with_helpers(whole, _choose_script(whole, scripts), ()) if scripts else []

    defining = [i for i, (_, tree) in enumerate(whole) if _defines(tree, wanted)]
    if defining:
        return [stub, *_with_helpers(whole, defining[-1], wanted)]
    if stub:
        for block in reversed(blocks):
            if completed := _continue(stub, block):
                return [completed]
    return [stub, *_with_helpers(whole, len(whole) - 1, ())] if whole else []


def _fenced_blocks(text: str) -> list[str]:
    """Returns the blocks that are labelled as Python or not at all. The last may be left open."""
    blocks = []
    lines = iter(text.split("\n"))
    for line in lines:
        opening = _FENCE.fullmatch(line) or _FENCE_AFTER_PROSE.fullmatch(line)
        if not opening:
            continue
        indent, fence, label = opening.groups()
        body = []
        for inner in lines:
            inner = inner.removeprefix(indent)
            # A deeply indented fence belongs to a docstring.
            if inner.lstrip().startswith(fence) and not inner.startswith("    "):
                break
            if inner.endswith(fence) and inner.count(fence) == 1 and inner.strip() != fence:
                body.append(inner.removesuffix(fence))
                break
            body.append(inner)
        if _PYTHON_LABEL.fullmatch(label) and any(map(str.strip, body)):
            blocks.append("\n".join(body) + "\n")
    return blocks


def _choose_script(blocks: list[tuple[str, ast.Module]], scripts: list[int]) -> int:
    """Returns the last block that is a whole script, and neither a trial of one nor an excerpt."""
    ranks = []
    earlier: set[str] = set()  # the names of the whole scripts so far
    for position in scripts:
        text, tree = blocks[position]
        is_own = not _BRINGS_ITS_INPUT.search(text) and not _lacks(tree) & earlier
        rank = (is_own, bool(_READS_INPUT.search(text)), bool(_WRITES_OUTPUT.search(text)))
        ranks.append((*rank, position))
        if all(rank) and _runs_something(tree):
            earlier |= syntax.names_bound(tree) - _imported(tree)
    return max(ranks)[-1]


def _runs_something(tree: ast.Module) -> bool:
    idle = syntax.Definition | ast.Assign
    return any(not isinstance(node, idle) and _calls_something(node) for node in tree.body)


def _imports(tree: ast.Module) -> list[ast.stmt]:
    return [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]


def _imported(tree: ast.Module) -> set[str]:
    return {name for node in _imports(tree) for name in syntax.names_bound(node)}


def _calls_something(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(tree))


def _defines(tree: ast.Module, wanted: Collection[str]) -> bool:
    for node in tree.body:
        if isinstance(node, syntax.Definition) and node.name in wanted:
            return True
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda()) if name in wanted:
                return True
    return False


def _with_helpers(
    blocks: list[tuple[str, ast.Module]], chosen: int, wanted: Collection[str]
) -> list[str]:
    """Returns the chosen block, after the other blocks that define what it or the tests lack."""
    text, tree = blocks[chosen]
    sources, lacking = [text], _lacks(tree) | (set(wanted) - syntax.names_bound(tree))
    for text, tree in reversed(blocks):
        declared = {
            name
            for node in tree.body
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)
            for name in syntax.names_bound(node)
        } | {node.name for node in tree.body if isinstance(node, syntax.Definition)}
        if (needed := declared & lacking) and needed <= _imported(tree):
            # The rest may be a draft, which would take the input.
            sources.insert(0, "\n".join(map(ast.unparse, _imports(tree))))
            lacking -= _imported(tree)
        elif needed:
            sources.insert(0, text)
            lacking = (lacking | _lacks(tree)) - declared
    return sources


def _lacks(tree: ast.Module) -> set[str]:
    return syntax.names_free(tree) - set(vars(builtins))


def _continue(stub: str, body: str) -> str | None:
    """Returns the stub with `body` as the rest of its last function."""
    body = body.lstrip("\n")
    if body.startswith((" ", "\t")):
        # A base model runs on past the function, and is often cut off in mid-line.
        attempts = [body, re.split(r"\n(?=[^\s#])", body, maxsplit=1)[0]]
    else:
        # Either the whole body is unindented, or stripping took its first line's indent.
        attempts = [textwrap.indent(body, "    "), "    " + body]
    for attempt in attempts:
        if attempt.strip() and syntax.parse(stub + attempt):
            return stub + attempt
    return None
