"""Writes made-up dumps of a training run, as verl does: one file for each step.

    python examples/make_dumps.py dumps

The policy learns to add, until at step 11 it stops giving an answer.
"""

import json
import random
import sys
from pathlib import Path


def rollout(a: int, b: int, step: int, chance: random.Random) -> dict[str, object]:
    answer = a + b + (chance.random() > 0.3 + 0.05 * step) * chance.choice([-10, -1, 1, 10])
    thought = f"I take {a}, and {chance.choice(['add', 'count on', 'put in'])} {b}."
    thought += " Let me check that." * chance.randrange(6)
    gives_up = step >= 11 and chance.random() < 0.9
    said = " Wait, let me think again." * chance.randrange(5, 30)
    return {
        "input": f"What is {a} + {b}?",
        "output": f"<think>{thought}</think>{said if gives_up else f'The answer is {answer}.'}",
        "gts": str(a + b),
        "score": float(answer == a + b and not gives_up),
        "step": step,
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    sums = [(chance.randrange(10, 500), chance.randrange(10, 500)) for _ in range(40)]
    for step in range(1, 13):
        rows = [rollout(*pair, step, chance) for pair in chance.sample(sums, 20) for _ in range(8)]
        (folder / f"{step}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
