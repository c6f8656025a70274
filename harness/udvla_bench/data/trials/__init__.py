"""Turning a CSV of trials into run folders."""
