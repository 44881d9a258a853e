"""Which prompts are taken: bounds, duplicates, sampling and encoding."""
