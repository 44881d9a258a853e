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
