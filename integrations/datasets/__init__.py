"""Datasets for SFT and DPO: built from logs and chats, checked, and read back as samples."""

from envhub.integrations.datasets.build import build_dataset
from envhub.integrations.datasets.samples import Demonstration, Sample, SampleFile
from envhub.integrations.datasets.settings import BuildSettings
from envhub.integrations.datasets.stats import BuildStats
from envhub.integrations.datasets.validate import ValidationReport, validate_dataset

__all__ = [
    "BuildSettings",
    "BuildStats",
    "Demonstration",
    "Sample",
    "SampleFile",
    "ValidationReport",
    "build_dataset",
    "validate_dataset",
]
