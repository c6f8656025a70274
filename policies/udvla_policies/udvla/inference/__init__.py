"""Fast forward passes over the weights of a Llama model."""
