"""Reading a training config: its sources, overrides, secrets and errors."""
