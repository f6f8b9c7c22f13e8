"""The names of the files in a run's folder."""

from pathlib import Path

CONFIG = "config.yaml"
METRICS = "metrics.csv"
STORE = "episodes.sqlite"
SUMMARY = "summary.json"
ABANDONED = "abandoned"
LAST = Path("checkpoints", "last.ckpt")
