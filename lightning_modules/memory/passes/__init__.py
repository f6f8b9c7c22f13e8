"""The memory of the forward and backward passes."""
