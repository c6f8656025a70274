"""Text, images and action chunks to codes, and back."""
