"""A sampler for any OpenAI-compatible chat endpoint."""

from envhub.integrations.openai.sampler import OpenAISampler

__all__ = ["OpenAISampler"]
