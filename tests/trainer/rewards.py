"""Reward functions that the pool's processes import."""

import os
import time


def obey(solution_str, ground_truth):
    if solution_str == "hang":
        time.sleep(1000)
    if solution_str == "die":
        os._exit(3)
    return {"score": float(solution_str), "pid": os.getpid()}


def rank_in_group(prompts, completions, level, **columns):
    groups = [prompt for at, prompt in enumerate(prompts) if prompts[at - 1 : at] != [prompt]]
    assert len(groups) == len(set(groups))
    return [level[at] + prompts[:at].count(prompt) for at, prompt in enumerate(prompts)]


def meet(solution_str):
    """A number is its own score. A path is made, and waits until its folder has three files."""
    if solution_str.isdigit():
        return int(solution_str)
    open(solution_str, "w").close()
    while len(os.listdir(os.path.dirname(solution_str))) < 3:
        time.sleep(0.01)
    return 3
