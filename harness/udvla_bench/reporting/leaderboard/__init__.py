"""Runs and published figures, ranked where that is fair, as a static site."""
