"""The protocol through which agents reach a model, and constraints on what it may sample."""
