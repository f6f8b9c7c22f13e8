"""TEMPORARY, until its last importers are changed."""

from envhub.lightning_modules.training.export import export_model

__all__ = ["export_model"]
