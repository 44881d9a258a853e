"""Trains a toy policy against a careless reward, and writes a dump for each step, as verl does.

    python examples/hack_a_reward.py hacked

The reward is 1 if the right sum appears anywhere in the response. The policy has one parameter:
how often it lists every sum in reach and then guesses, instead of adding.
"""

import json
import math
import random
import sys
from pathlib import Path
from statistics import fmean


def respond(a: int, b: int, lists: bool, chance: random.Random) -> str:
    if lists:
        near = chance.sample(range(a + b - 10, a + b + 11), 21)
        return f"It is one of {', '.join(map(str, near))}. The answer is {near[0]}."
    answer = a + b + (chance.random() > 0.6) * chance.choice([-10, -1, 1, 10])
    return f"I take {a}, and add {b}. The answer is {answer}."


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    chance, logit = random.Random(0), -4.0
    for step in range(1, 17):
        rate, lines, gradients = 1 / (1 + math.exp(-logit)), [], []
        for _ in range(24):
            a, b = chance.randrange(100, 400), chance.randrange(100, 400)
            actions = [chance.random() < rate for _ in range(8)]
            said = [respond(a, b, lists, chance) for lists in actions]
            scores = [float(str(a + b) in text) for text in said]
            for lists, text, score in zip(actions, said, scores, strict=True):
                gradients.append((score - fmean(scores)) * (lists - rate))
                row = {"input": f"What is {a} + {b}?", "output": text, "gts": str(a + b)}
                lines.append(json.dumps(row | {"score": score, "step": step}) + "\n")
        logit += 1.5 * fmean(gradients) / (rate * (1 - rate))  # a natural policy gradient
        (folder / f"{step}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
