"""Demonstrations to train on: recording an expert, and reading ours, CALVIN's and LIBERO's."""
