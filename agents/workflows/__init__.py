"""Workflows, which turn a task into an episode."""
