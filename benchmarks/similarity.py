"""--near_dedupe against an exact search, on real prompts and edited copies of them."""

import argparse
import csv
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

import rollsift

_SPELT = (
    "zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|"
    "sixteen|seventeen|eighteen|nineteen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|"
    "hundred|thousand|million|twice"
)


def real_prompts(data: Path) -> Iterator[str]:
    yield from (data / "captions/ocr_prompts.txt").read_text().splitlines()
    with (data / "captions/openvid.csv").open() as file:
        yield from (row["text"] for row in csv.DictReader(file))
    for name in ("captions/geneval.jsonl", "gsm8k/rollouts-0.jsonl"):
        for row in map(json.loads, (data / name).read_text().splitlines()):
            yield row.get("prompt") or row["question"]
    for chat in pq.read_table(data / "verl/test.parquet")["prompt"].to_pylist():
        yield chat[-1]["content"]


def with_edited_copies(prompts: list[str], copies: int = 3) -> list[str]:
    chance, every = random.Random(0), list(prompts)
    for words in map(str.split, prompts * copies):
        for _ in range(chance.randrange(2 + len(words) // 8)):
            at = chance.randrange(len(words))
            words[at : at + chance.randrange(2)] = [chance.choice(["quite", "Blue,", "then"])]
        every.append(" ".join(words))
    chance.shuffle(every)
    return every


def best_earlier_matches(prompts: list[str]) -> list[float]:
    """For each, the greatest Jaccard similarity to an earlier one with the same numbers."""
    holders: dict[tuple[object, ...], list[int]] = defaultdict(list)
    sizes, best = [], []
    for row, prompt in enumerate(map(str.casefold, prompts)):
        words = re.findall(r"[^\W_]+", prompt)
        numbers = tuple(re.findall(rf"(?:(?<![^\W_])-)?\d+|\b(?:{_SPELT})\b", prompt))
        own = {(numbers, *words[at : at + 3]) for at in range(max(1, len(words) - 2))}
        shared = Counter(other for sequence in own for other in holders[sequence])
        best.append(max((n / (len(own) + sizes[o] - n) for o, n in shared.items()), default=0))
        sizes.append(len(own))
        for sequence in own:
            holders[sequence].append(row)
    return best


def shares_dropped(prompts: list[str], similarity: float) -> list[tuple[int, int]]:
    """Of the rows with a match of 0.1 more, and of those with none above 0.15 less."""
    result = rollsift.prompts(prompts=[{"prompt": p} for p in prompts], near_dedupe=similarity)
    dropped = set(result.rejects.to_table()["source_row"].to_pylist())
    best = list(enumerate(best_earlier_matches(prompts), 1))
    alike = [row for row, match in best if match >= similarity + 0.1 - 1e-9]
    unlike = [row for row, match in best if match <= similarity - 0.15]
    return [(len(dropped.intersection(rows)), len(rows)) for rows in (alike, unlike)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    prompts = with_edited_copies(list(dict.fromkeys(real_prompts(parser.parse_args().data))))
    print(f"{len(prompts):,} prompts\n")
    print(
        "| X | Dropped, of those with X + 0.1 | Of those with none above X - 0.15 |\n|---|---|---|"
    )
    for similarity in (0.3, 0.5, 0.7, 0.8, 0.9):
        cells = (f"{n:,} of {of:,}, {n / of:.2%}" for n, of in shares_dropped(prompts, similarity))
        print(f"| {similarity} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
