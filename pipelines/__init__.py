"""The jobs, as Python calls and as the command."""
