"""Compare the `math` reward with Math-Verify alone, for agreement and speed, on the same rows.

    python -m benchmarks.maths DATA [--passes 3] [--disagreements]

DATA holds `gsm8k/`, `math/`, `nemo/` and `graded/`. Both graders get one untimed pass, which pays
for imports and for the LaTeX parser's tables. Before each timed pass, the caches of parsed text and
SymPy's cache are emptied; within a pass each grader keeps its own (ours hold 4,096 golds and 1,024
expressions, Math-Verify's 20 expressions). Neither caches verdicts. Passes alternate, are timed in
CPU seconds, and the best of each is reported. Math-Verify runs with its default settings, except
that its timeouts are off, as they are in ours.
"""

import argparse
import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import math_verify
from math_verify import parser
from sympy.core.cache import clear_cache

from rollsift.data.final_words import final_words
from rollsift.rewards.maths import gold, handover
from rollsift.rewards.maths.finding import answer_in
from rollsift.rewards.maths.grader import grade


class Row(NamedTuple):
    """A response and its gold, with whether its publisher labelled it right."""

    response: str
    gold: str
    label: bool
    prompt: str | None = None


def records(folder: Path, name: str = "*") -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob(f"{name}.jsonl")):
        with path.open(encoding="utf-8") as lines:
            yield from map(json.loads, lines)


def _prompt_of(row: dict[str, Any]) -> str:
    return row.get("prompt") or row["question"]


def load(data: Path) -> dict[str, list[Row]]:
    graded = {
        name: [
            Row(r["response"], r["answer"], bool(r["label"]), r["prompt"])
            for r in records(data / "graded", name)
        ]
        for name in ("gaokao", "hardverify")
    }
    return graded | {
        "gsm8k": [
            Row(r["response"], r["answer"], r["is_correct"], _prompt_of(r))
            for r in records(data / "gsm8k")
        ],
        "math": [
            Row(response, r["answer"], bool(score), _prompt_of(r))
            for r in records(data / "math")
            for response, score in zip(r["response"], r["score"], strict=True)
        ],
        "nemo": [
            Row(r["generation"], r["expected_answer"], r["symbolic_correct"], r["problem"])
            for r in records(data / "nemo")
        ],
    }


def math_verify_alone(response: str, answer: str, prompt: str | None = None) -> float:
    # Math-Verify finds LaTeX only between delimiters; a plain number is quicker without them.
    delimited = answer if answer.replace(",", "").isdigit() else f"${answer}$"
    expected = math_verify.parse(delimited, parsing_timeout=None)
    found = math_verify.parse(response, parsing_timeout=None)
    return float(math_verify.verify(expected, found, timeout_seconds=None))


def run(grader: Callable[..., float], rows: list[Row]) -> tuple[list[bool], float]:
    for cached in (
        gold.read,
        handover._parse,
        parser.parse_latex_cached,
        parser.parse_expr_cached,
        parser.extract_latex,
    ):
        cached.cache_clear()
    clear_cache()
    start = time.process_time()
    verdicts = [bool(grader(row.response, row.gold, row.prompt)) for row in rows]
    return verdicts, time.process_time() - start


def report(name: str, rows: list[Row], verdicts: list[list[bool]], seconds: list[float]) -> None:
    ours, theirs = verdicts
    labels = [row.label for row in rows]
    agreement = "".join(
        f"{sum(a == b for a, b in zip(first, second, strict=True)):>12,}"
        for first, second in ((ours, labels), (theirs, labels), (ours, theirs))
    )
    agreement += "".join(
        f"{sum(said and not label for said, label in zip(each, labels, strict=True)):>12,}"
        for each in verdicts
    )
    rates = "".join(f"{len(rows) / spent:>12,.0f}" for spent in seconds)
    print(f"{name:<10}{len(rows):>12,}{agreement}{rates}{seconds[1] / seconds[0]:>11.1f}x")


def _found(response: str) -> str | None:
    return answer_in(final_words(response), response, None)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("data", type=Path, help="the folder that holds the four sets")
    flags.add_argument("--passes", type=int, default=3, help="timed passes for each grader")
    flags.add_argument("--disagreements", action="store_true", help="list the disputed rows")
    options = flags.parse_args()
    data_sets = load(options.data)
    if empty := [name for name, rows in data_sets.items() if not rows]:
        flags.error(f"{options.data} has no rows for {', '.join(empty)}")
    logging.getLogger("math_verify").setLevel(logging.ERROR)

    graders = (grade, math_verify_alone)
    columns = (
        "rows",
        "ours=label",
        "MV=label",
        "ours=MV",
        "ours false",
        "MV false",
        "ours/s",
        "MV/s",
        "ratio",
    )
    print(" " * 10 + "".join(f"{column:>12}" for column in columns))
    all_verdicts: list[list[bool]] = [[], []]
    all_seconds = [0.0, 0.0]
    disputed = []
    for name, rows in data_sets.items():
        verdicts = [run(grader, rows)[0] for grader in graders]
        passes = [[run(grader, rows)[1] for grader in graders] for _ in range(options.passes)]
        seconds = [min(times) for times in zip(*passes, strict=True)]
        report(name, rows, verdicts, seconds)
        for side in (0, 1):
            all_verdicts[side] += verdicts[side]
            all_seconds[side] += seconds[side]
        disputed += [
            f"{name}[{index}] label={row.label} ours={ours} MV={theirs} "
            f"gold={row.gold!r} found={_found(row.response)!r}"
            for index, (row, ours, theirs) in enumerate(zip(rows, *verdicts, strict=True))
            if not row.label == ours == theirs
        ]
    report("all", [row for rows in data_sets.values() for row in rows], all_verdicts, all_seconds)
    if options.disagreements:
        print("\n".join(disputed))


if __name__ == "__main__":
    main()
