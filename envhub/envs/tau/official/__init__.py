"""The files of tau2-bench: reading them, and downloading them."""
