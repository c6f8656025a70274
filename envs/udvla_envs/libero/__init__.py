"""LIBERO, on the `hf-libero` package."""
