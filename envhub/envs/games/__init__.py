"""Text environments for several agents, in PettingZoo's API, and a Gymnasium view of one seat."""

from envhub.envs.games.discrete import DiscreteAsText
from envhub.envs.games.seat import SeatEnv

__all__ = ["DiscreteAsText", "SeatEnv"]
