"""The jobs: command line, configuration, graph and summary."""
