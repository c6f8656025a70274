"""Intervals, tests and paired comparisons. Nothing here formats or prints."""
