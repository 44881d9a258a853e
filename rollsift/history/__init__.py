"""--history: what training has shown of each prompt."""
