"""The `code` reward: runs the program in a response against tests, in a sandbox."""
