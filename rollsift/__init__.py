"""Turns prompts and model rollouts into RL training data."""
