"""Sources, readers, temporary files and the output folder."""
