"""The decoders, which fill the generated region of a batch of sequences."""
