"""What a function, an export, a join and other usual wishes add to a run on stored scores."""

import argparse
import gzip
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks import data
from benchmarks.jobs import settle
from benchmarks.measure import Usage, measure, rollsift, scratch
from benchmarks.texts import MadeUp, Real

_INPUTS = {
    "4,000 short rollouts": (data.write_jsonl, 4000),
    "800,000 short rollouts": (data.write_jsonl, 800_000),
    "98,304 rollouts of 6 kB": (data.write_dumps, 98_304),
}
_REWARD = "def f(solution_str, ground_truth):\n    return ground_truth in solution_str[-40:]\n"
_FROM_A_FRAME = (
    "import sys, polars, rollsift; "
    "rollsift.run(rollouts=polars.read_parquet(sys.argv[1]), k=2, output=sys.argv[2])"
)


def write_other_forms(folder: Path) -> None:
    rows = pl.read_ndjson(folder / "in" / "*")
    rows.write_parquet(folder / "frame.parquet")
    rows = rows.with_columns(prompt_id=pl.col("uid") // data.GROUP_SIZE)
    prompts = rows.select("prompt_id", prompt="input", answer="gts").unique("prompt_id")
    prompts.write_ndjson(folder / "prompts.jsonl")
    rows.select("prompt_id", "output", "score").write_ndjson(folder / "rollouts.jsonl")
    (folder / "gz").mkdir()
    for file in (folder / "in").iterdir():
        (folder / "gz" / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 1))
    (folder / "reward.py").write_text(_REWARD)


def variations(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each one's name and command, the plain run first."""

    def run(*flags: object, source: str = "in", k: object = 2) -> list[str]:
        files = ["--rollouts", folder / source, "--output", folder / "out"]
        return rollsift("run", *files, "--k", k, *flags)

    yield "plain", run()
    yield "a function as the reward", run("--reward", f"{folder}/reward.py:f")
    yield "`--export dpo`", run("--export", "dpo")
    yield "`--export verl`", run("--export", "verl")
    yield "`--where`", run("--where", "uid % 7 > 0")
    yield "`--k all`", run(k="all")
    yield "a join", run("--prompts", folder / "prompts.jsonl", source="rollouts.jsonl")
    yield "`.gz` files", run(source="gz")
    script = [sys.executable, "-c", _FROM_A_FRAME, f"{folder}/frame.parquet", f"{folder}/out"]
    yield "a polars frame, with its loading", script


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="the best time of each is shown")
    parser.add_argument("--real", type=Path, metavar="DATA", help="as in benchmarks.jobs")
    arguments = parser.parse_args()
    texts = Real(arguments.real) if arguments.real else MadeUp()
    usage: dict[str, dict[str, list[Usage]]] = {}
    for title, (write, size) in _INPUTS.items():
        with scratch() as folder:
            write(folder / "in", size, texts=texts)
            write_other_forms(folder)
            for name, command in list(variations(folder)) * arguments.repeats:
                settle(folder / "in")
                usage.setdefault(name, {}).setdefault(title, []).append(measure(command))
                shutil.rmtree(folder / "out")
    print(f"| Job | {' | '.join(_INPUTS)} |\n|{'---|' * (1 + len(_INPUTS))}")
    for name, each in usage.items():
        cells = (
            f"{min(runs).seconds:.1f} s, {max(run.peak_bytes for run in runs) / 1e9:.2f} GB"
            for runs in each.values()
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
