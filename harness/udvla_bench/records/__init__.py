"""The run folder: its format, identity, reader and writer."""
