"""Running episodes: the pool of environments, sessions with them, and the rollout engine."""
