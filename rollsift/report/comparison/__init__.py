"""Compares two runs, or two steps of one: which is better, and on which prompts."""
