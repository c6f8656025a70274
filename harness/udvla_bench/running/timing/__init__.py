"""Timing a policy without a simulator."""
