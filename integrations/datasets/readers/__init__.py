"""Readers for each kind of input that a dataset is built from."""
