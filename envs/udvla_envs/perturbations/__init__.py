"""Suite wrappers for robustness. Each depends on the episode's seed and the step alone."""
