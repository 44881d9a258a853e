"""Paths on any file system, spill files, and the work that a run saves."""
