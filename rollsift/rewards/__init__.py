"""Scoring, and a module or a folder for each kind of reward."""
