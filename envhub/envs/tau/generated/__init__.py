"""Generated customers and tasks, for use without the official data."""
