"""Training several settings over several seeds, and comparing them."""

from envhub.sweep.runner import SweepResult, run_sweep

__all__ = ["SweepResult", "run_sweep"]
