"""Logs its calls, and waits at the last prompt for as long as there is a file called hold."""

import time
from pathlib import Path


def last_digit(solution_str, ground_truth):
    while ground_truth == "hold" and Path("inputs/hold").exists():
        time.sleep(0.01)
    with open("inputs/calls", "a") as log:
        log.write(solution_str + "\n")
    if solution_str.endswith("?"):
        raise ValueError("no digit")
    return {"score": int(solution_str[-1]) % 2, "words": len(solution_str.split())}


def last_in_order(completions, **unused):
    with open("inputs/batch_calls", "a") as log:
        log.write(f"{len(completions)}\n")
    return [float(each == max(completions)) for each in completions]
