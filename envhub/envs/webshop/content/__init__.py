"""The shop's products, goals and search index, official or generated."""
