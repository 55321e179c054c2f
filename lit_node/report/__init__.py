"""report.html and comparisons, from the files in run folders alone."""
