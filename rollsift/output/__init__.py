"""The output folder: its shards, its exports, its manifest, and the commit."""
