"""Strategies that spread training over several ranks."""
