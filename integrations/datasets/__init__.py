"""Data sets for SFT and DPO: built from logs and chats, checked, and read back as samples."""

from envhub.integrations.datasets.samples import Demonstration, Sample, SampleFile

__all__ = ["Demonstration", "Sample", "SampleFile"]
