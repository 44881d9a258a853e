"""report.html: the aggregates that a run gathers for it, and the page."""
