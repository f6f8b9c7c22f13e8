"""Tasks in which an agent talks to a simulated user."""
