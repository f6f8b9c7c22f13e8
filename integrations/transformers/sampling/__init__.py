"""Sampling replies from a model in this process."""
