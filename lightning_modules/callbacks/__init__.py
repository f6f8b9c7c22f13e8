"""Callbacks that record a run, checkpoint it and report on it."""
