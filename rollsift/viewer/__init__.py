"""Looks inside a finished run: `rollsift show` in the terminal, `rollsift view` in a browser."""
