"""Tries whether a reward can be fooled."""
