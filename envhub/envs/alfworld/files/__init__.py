"""Downloading and reading the official game files."""
