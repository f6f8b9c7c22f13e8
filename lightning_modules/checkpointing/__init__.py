"""Checkpoints and the run's folder: saving, stopping and resuming."""
