"""Collection, dataset building, training and evaluation as the stages of one resumable run."""

from envhub.extras import require_extra

require_extra("train", "A pipeline")

from envhub.pipeline.runner import run_pipeline  # noqa: E402

__all__ = ["run_pipeline"]
