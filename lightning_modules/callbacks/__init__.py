"""Callbacks and loggers that record a run and report on it."""
