"""LIBERO-PRO: four variants of each of LIBERO's forty tasks, on the same simulator."""
