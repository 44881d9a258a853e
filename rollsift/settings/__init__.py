"""Each stage's settings, from which the flags and the keyword arguments derive."""
