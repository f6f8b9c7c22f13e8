"""The environments. Each is imported only when it is made."""
