"""What every GUI environment and agent shares: actions, coordinates and screens."""

from envhub.gui.actions import Action, BadAction

__all__ = ["Action", "BadAction"]
