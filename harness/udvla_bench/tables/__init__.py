"""One table model, the tables built on it, and plots."""
