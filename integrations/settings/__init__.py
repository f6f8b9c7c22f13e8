"""The settings that commands, pipeline stages and Python calls share, and what they build."""
