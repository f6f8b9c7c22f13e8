"""A model's forward pass over a prefix tree, for sampling and for training."""
