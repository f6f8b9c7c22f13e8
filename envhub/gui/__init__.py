"""What every GUI environment and agent shares: actions, coordinates and screens."""

from envhub.gui.actions import Action, BadAction
from envhub.gui.env import GuiEnv
from envhub.gui.screen import Node, Screen

__all__ = ["Action", "BadAction", "GuiEnv", "Node", "Screen"]
