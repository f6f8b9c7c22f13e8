"""Comparing checkpoints: their figures, and the reports that show them. It imports no torch."""
