"""The viewer's curves, and why a run has stalled."""
