"""Strands agents: record them, run them on our samplers and environments, and train them."""

from envhub.extras import require_extra

require_extra("strands", "The Strands adapter")

from envhub.integrations.exports.strands_sessions import read_sessions  # noqa: E402
from envhub.integrations.strands.environment import EnvTools  # noqa: E402
from envhub.integrations.strands.model import SamplerModel  # noqa: E402
from envhub.integrations.strands.recorder import Recorder  # noqa: E402
from envhub.integrations.strands.workflow import StrandsWorkflow, stock_agent  # noqa: E402

__all__ = [
    "EnvTools",
    "Recorder",
    "SamplerModel",
    "StrandsWorkflow",
    "read_sessions",
    "stock_agent",
]
