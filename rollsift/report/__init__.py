"""report.html, and the SQL over scores/ and groups/ that gives a run's figures."""
