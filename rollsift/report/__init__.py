"""report.html: the statistics that a run gathers for it, and the page."""
