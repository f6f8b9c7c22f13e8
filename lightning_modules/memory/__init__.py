"""Estimating the memory and the disk space that a run needs, without running it."""
