"""A comparison's stored results, its figures, and the reports that show them."""
