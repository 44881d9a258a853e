"""Grouping, joining, advantages, filters and selection."""
