"""The stock wrappers of policies."""
