"""Data modules: the tasks or samples of each iteration, and the held-out ones."""
