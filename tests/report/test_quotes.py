"""Where the page gets the text that it quotes."""

import gzip
import json
import random

import pytest

from rollsift.data import sizes
from rollsift.readers.jsonl.reader import JsonLinesReader
from tests.report.pages import sound, words
from tests.support import write_jsonl

PADDING = "and so on " * 40


def rollouts(groups):
    """Every other group agrees on 5, where its gold is 7."""
    return [
        {
            **{"prompt": f"question {n}.", "answer": "7", "score": int(n % 2 and k == 0)},
            "response": PADDING
            + random.Random(4 * n + k).randbytes(120).hex()  # to pack as text does
            + f" \\boxed{{{7 if n % 2 and k == 0 else 5}}}",
        }
        for n in range(groups)
        for k in range(4)
    ]


def seen(run):
    figures = json.loads((run.folder / "statistics.json").read_text())["prompts"]
    return words(sound((run.folder / "report.html").read_text())), figures["suspect_golds"]


def written(folder, rows, packed):
    plain = write_jsonl(folder / "r.jsonl", rows)
    (folder / "r.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    return folder / ("r.jsonl.gz" if packed else "r.jsonl")


@pytest.mark.parametrize("packed", [False, True])
def test_all_of_a_small_input_can_be_quoted(rollsift, tmp_path, packed):
    source = written(tmp_path, rollouts(10), packed)
    page, suspects = seen(rollsift("run", "--rollouts", source, "--k", 1, "--rejects", "counts"))
    assert (suspects["groups"], suspects["is_sample"]) == (5, False)
    assert (page.count("Mixed group of 4"), page.count("Uniform group of 4")) == (4, 2)
    assert page.count(PADDING) == 10


@pytest.mark.parametrize("packed", [False, True])
def test_a_large_input_is_quoted_from_a_sample(rollsift, tmp_path, monkeypatch, packed):
    source, reread = written(tmp_path, rollouts(800), packed), []
    monkeypatch.setattr(sizes, "RANGE", 50_000)
    monkeypatch.setattr(sizes, "QUOTABLE", 200_000)
    usual = JsonLinesReader.reread
    monkeypatch.setattr(JsonLinesReader, "reread", lambda *a: reread.append(a) or usual(*a))
    page, suspects = seen(rollsift("run", "--rollouts", source))
    assert suspects["is_sample"]
    assert 0 < suspects["groups"] < 100
    assert "Only a sample of this input" in page
    assert "Mixed group of 4" in page
    ranges = len({(start, end) for _, start, end in reread})
    assert len(reread) - ranges <= 8 < ranges or packed


def test_deferred_responses_are_quoted_with_the_prompts_and_golds_of_a_join(rollsift, tmp_path):
    rows = [row | {"prompt_id": n // 4} for n, row in enumerate(rollouts(2))]
    sides = {"prompts": (rows[::4], "prompt", "answer"), "rollouts": (rows, "response", "score")}
    flags = []
    for side, (own, *names) in sides.items():
        own = [{name: row[name] for name in ("prompt_id", *names)} for row in own]
        flags += [f"--{side}", write_jsonl(tmp_path / f"{side}.jsonl", own)]
    page, suspects = seen(rollsift("run", *flags))
    assert "gold 7 question 1. Top" in page
    assert suspects["first"][0]["gold"] == "7"


def test_all_suspects_of_a_large_shuffled_input_are_found_by_their_answers(
    rollsift, tmp_path, monkeypatch
):
    rows = [
        {"prompt": f"q{n}", "answer": "7", "response": f"{PADDING} The answer is {said}."}
        for n in range(90)
        for said in ([9] * 4, [1, 2, 3, 4], [7, 9, 9, 9])[n % 3]
    ]
    random.Random(0).shuffle(rows)
    monkeypatch.setattr(sizes, "QUOTABLE", 10_000)
    source = write_jsonl(tmp_path / "r.jsonl", rows)
    page, suspects = seen(rollsift("run", "--rollouts", source, "--reward", "math"))
    assert (suspects["groups"], suspects["is_sample"]) == (30, False)
    assert {(each["gold"], each["answer"]) for each in suspects["first"]} == {("7", "9")}
    assert "Only a sample of this input" not in page
