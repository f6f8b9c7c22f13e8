"""Data sets for SFT and DPO: built from logs and chats, checked, and read back as samples."""

from envhub.integrations.datasets.build import build_dataset
from envhub.integrations.datasets.outputs import validation_file
from envhub.integrations.datasets.samples import Demonstration, Sample, SampleFile
from envhub.integrations.datasets.settings import BuildSettings
from envhub.integrations.datasets.stats import BuildStats
from envhub.integrations.datasets.validate import Validation, validate_dataset

__all__ = [
    "BuildSettings",
    "BuildStats",
    "Demonstration",
    "Sample",
    "SampleFile",
    "Validation",
    "build_dataset",
    "validate_dataset",
    "validation_file",
]
