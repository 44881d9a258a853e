"""A chat model as a reward."""
