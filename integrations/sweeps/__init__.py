"""A sweep's folder, and the report that is made from it. Nothing here needs torch."""
