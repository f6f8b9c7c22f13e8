"""Child processes: starting them, calling into them, and sharing data with them."""
