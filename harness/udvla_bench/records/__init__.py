"""The run folder: its format, its identity, and who may write it."""
