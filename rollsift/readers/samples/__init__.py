"""Pictures and clips as a sampling script saved them, without an index file."""
