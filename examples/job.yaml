# Paths are relative to the folder that rollsift is started in.
prompts: examples/koala
rollouts: examples/rollouts.jsonl
min_clarity: 0.9
min_aesthetic: 4.5
reward: keywords=examples/reward.py:compute_score
timeout: 2
k: 2
