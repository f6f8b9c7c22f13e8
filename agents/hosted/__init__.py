"""Agents that bring their own loop, such as those of another framework."""
