"""The mergeable sums of a log, and their file format."""
