"""Data from outside a run: demonstrations, and the results of other programs."""
