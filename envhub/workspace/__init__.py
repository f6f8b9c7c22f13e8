"""Isolated places in which to run code that a model wrote."""
