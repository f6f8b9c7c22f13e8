"""Whole runs: `fit`, `validate`, `test`, `preflight` and `export_model`."""
