"""Sampling with vLLM, in this process or on servers. Only the engine's side imports vLLM."""

from envhub.extras import require_extra

require_extra("train", "A vLLM sampler")

from envhub.integrations.vllm.colocated import VLLMSampler  # noqa: E402
from envhub.integrations.vllm.remote.sampler import RemoteVLLMSampler  # noqa: E402
from envhub.integrations.vllm.server.launch import serve_vllm  # noqa: E402

__all__ = ["RemoteVLLMSampler", "VLLMSampler", "serve_vllm"]
