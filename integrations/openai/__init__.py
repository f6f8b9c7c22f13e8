"""A sampler for any OpenAI-compatible chat endpoint."""

from envhub.integrations.openai.sampler import OpenAISampler
from envhub.integrations.openai.seat import EndpointSeat as EndpointSeat

__all__ = ["OpenAISampler"]
