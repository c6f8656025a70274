"""UniVLA (BAAI): the autoregressive model on the backbone and tokenizers that UD-VLA has too."""
