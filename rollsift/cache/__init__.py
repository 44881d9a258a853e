"""Paid work, kept by its content: generated rollouts, and the results of reward calls."""
