"""Evaluating models, and comparing checkpoints in reports."""
