"""Input and output: atomic files, downloads, the cache, tables, and keeping secrets out of them."""
