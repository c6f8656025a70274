"""UD-VLA: checkpoints, tokenizers, token layout, attention masks, decoders and training."""
