"""Policies behind servers: other projects', and our own."""
