"""Policies behind other people's servers, and ours behind a server of our own."""
