"""Logs its calls, and waits at the fourth prompt for as long as there is a file called hold."""

import time
from pathlib import Path

HERE = Path(__file__).parent


def last_digit(solution_str, ground_truth):
    while ground_truth == "hold" and (HERE / "hold").exists():
        time.sleep(0.01)
    with (HERE / "calls").open("a") as log:
        log.write(solution_str + "\n")
    if solution_str.endswith("?"):
        raise ValueError("no digit")
    return {"score": int(solution_str[-1]) % 2, "words": len(solution_str.split())}
