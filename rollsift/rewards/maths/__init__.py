"""The built-in `math` reward. Its entry point is `grader.grade`."""
