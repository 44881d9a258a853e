"""One file for each section of the report: what it gathers, and how it is drawn."""
