"""Scores, intervals, tests, ranks and the gate. Nothing here draws a table."""
