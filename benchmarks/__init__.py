"""Whole-process comparisons with other tools. See docs/benchmarks.md."""
