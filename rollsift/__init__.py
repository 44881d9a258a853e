"""Turns prompts and model rollouts into RL training data."""

__version__ = "0.2.0"
