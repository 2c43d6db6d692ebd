"""Flax modules that map an example to logits and a latent."""
