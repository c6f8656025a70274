"""Demonstrations to train on: their interface, and the format that `collect` writes."""
