"""Sources, their fields, and a module or a folder for each format."""
