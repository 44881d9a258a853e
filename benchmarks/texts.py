"""The words of the benchmarks' inputs: made up, or drawn from public data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

_CAPTION, _QUESTION, _SOLUTION = 1150, 200, 550  # bytes
_REASONING = 5400  # bytes, in a long response
_SPELLINGS = 100


def joined(*parts: str | np.ndarray | pa.Array) -> pa.Array:
    """Texts and numbers put together, row by row."""
    texts = (part if isinstance(part, str) else pc.cast(part, pa.string()) for part in parts)
    return pc.binary_join_element_wise(*texts, "")


class Prose:
    """Stretches of one long text, far enough apart that no compressor sees a repeat."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        letters = np.array(list("eeettaaooiinnsshhrrdlcumwfgypbvk"))
        words = ["".join(rng.choice(letters, 2 + len(str(n)) + n % 3)) for n in range(1, 8000)]
        words[7], words[30], words[2000], words[2500] = "and,", "it.", '"sic"', "end.\n"
        weights = 1 / np.arange(1, len(words) + 1) ** 1.15
        picks = rng.choice(len(words), 12_000_000, p=weights / weights.sum())
        self._text = " ".join(np.array(words, object)[picks])

    def take(self, count: int, length: int) -> list[str]:
        starts = self._rng.integers(0, len(self._text) - 2 * length, count)
        ends = starts + self._rng.integers(length // 2, 3 * length // 2, count)
        return [
            self._text[a:b].strip() for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
        ]


class MadeUp:
    """Words that follow Zipf's law. A third of the groups score 1.0, and the rest have no ties."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(2)
        self._prose = Prose(self._rng)

    def _take(self, count: int, length: int) -> pa.Array:
        return pa.array(self._prose.take(count, length), pa.string())

    def captions(self, count: int) -> pa.Array:
        return self._take(count, _CAPTION)

    def questions(self, groups: int) -> pa.Table:
        golds = joined(self._rng.integers(0, 100_000, groups))
        return pa.table({"input": self._take(groups, _QUESTION), "gts": golds})

    def solutions(self, group: np.ndarray, golds: pa.Array) -> tuple[pa.Array, np.ndarray]:
        scores = np.where(group % 3 == 0, 1.0, self._rng.random(len(group)))
        answers = pc.if_else(
            scores > 0.5, golds, joined(self._rng.integers(0, 100_000, len(group)))
        )
        reasoning = self._take(len(group), _SOLUTION)
        return joined(reasoning, "\nThe answer is \\boxed{", answers, "}."), scores

    def long_rollouts(self, group: np.ndarray) -> pa.Table:
        """Returns a problem, its gold, a response of about 6 kB and its score, for each group."""
        asked = self.questions(group.max() - group.min() + 1).take(group - group.min())
        answers, scores = self.solutions(group, asked["gts"])
        responses = joined("<think>", self._take(len(group), _REASONING), "</think>", answers)
        return asked.append_column("output", responses).append_column("score", [scores])


class Real:
    """Image prompts, and GSM8K's solutions with their labels as scores, which are full of ties.

    Each problem is also spelled with its digits swapped in many ways. That keeps its labels true,
    and keeps a grader from meeting the same few answers all the time.
    """

    def __init__(self, folder: Path) -> None:
        self._rng = np.random.default_rng(2)
        lines = (folder / "captions" / "ocr_prompts.txt").read_text(encoding="utf-8").splitlines()
        self._sentences = pa.array(lines)
        files = sorted((folder / "gsm8k").glob("*.jsonl"))
        rows = pa.concat_tables(map(pyarrow.json.read_json, files)).sort_by("question")
        self._each = rows.num_rows // len(rows["question"].unique())  # solutions to a problem
        swaps = [
            bytes.maketrans(b"123456789", bytes(self._rng.permutation(list(b"123456789")).tolist()))
            for _ in range(_SPELLINGS)
        ]

        def spelled(name: str) -> pa.Array:
            texts = rows[name].cast(pa.binary()).to_pylist()
            return pa.array([text.translate(swap) for swap in swaps for text in texts], pa.string())

        self._problems = pa.table({"input": spelled("question"), "gts": spelled("answer")})
        self._responses = spelled("response")
        self._scores = np.tile(rows["is_correct"].to_numpy().astype(float), _SPELLINGS)
        problems = pyarrow.json.read_json(folder / "math" / "qwen2.5-math.jsonl")
        self._math = problems.select(["question", "gt"]).rename_columns(["input", "gts"])
        self._worked = problems["response"].combine_chunks().flatten()
        self._labels = problems["score"].combine_chunks().flatten().to_numpy(False).astype(float)

    def long_rollouts(self, group: np.ndarray) -> pa.Table:
        """Returns MATH problems, with solutions to others as the reasoning before their own.

        A third of the responses answer another problem, so that most groups are mixed.
        """
        problem, each = group % len(self._math), len(self._worked) // len(self._math)
        is_own = self._rng.random(len(group)) < 2 / 3
        last = (problem + ~is_own) % len(self._math) * each + self._rng.integers(
            0, each, len(group)
        )
        count = round(_REASONING / pc.mean(pc.binary_length(self._worked)).as_py())
        picks = self._rng.integers(0, len(self._worked), (count, len(group)))
        reasoning = pc.binary_join_element_wise(*map(self._worked.take, picks), "\n\n")
        responses = joined("<think>", reasoning, "</think>", self._worked.take(last))
        rows = self._math.take(problem).append_column("output", responses)
        return rows.append_column("score", [self._labels[last] * is_own])

    def captions(self, count: int) -> pa.Array:
        each = round(_CAPTION / pc.mean(pc.binary_length(self._sentences)).as_py())
        picks = self._rng.integers(0, len(self._sentences), (each, count))
        return pc.binary_join_element_wise(*map(self._sentences.take, picks), " ")

    def questions(self, groups: int) -> pa.Table:
        return self._problems.take(self._first_row(np.arange(groups)))

    def solutions(self, group: np.ndarray, golds: pa.Array) -> tuple[pa.Array, np.ndarray]:
        rows = self._first_row(group) + self._rng.integers(0, self._each, len(group))
        return self._responses.take(rows), self._scores[rows]

    def _first_row(self, group: np.ndarray) -> np.ndarray:
        return group * self._each % len(self._responses)


Texts = MadeUp | Real
