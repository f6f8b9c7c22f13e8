"""Writing a dataset's files."""
