"""Starting a vLLM server for training, as `envhub serve-vllm` does."""

import os
from collections.abc import Sequence

from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.integrations.transformers import Policy
from envhub.integrations.vllm.internals import run_api_server
from envhub.integrations.vllm.settings import engine_settings

_RESERVED_FLAGS = (
    *("--logprobs-mode", "--generation-config", "--worker-extension-cls", "--middleware"),
    *("--logits-processors", "--no-enable-prefix-caching", "--model"),
)


def serve_vllm(model: str, flags: Sequence[str] = ()) -> None:
    """Run a vLLM server that training can sample from and send weights to, until it is stopped.

    vLLM takes over the process, with its event loop and signals, so call this from a script.

    Args:
        model: The policy's name or folder.
        flags: Flags of `vllm serve`. Without `--host`, the server listens on loopback only.
    """
    require_extra("vllm", "A vLLM server")
    names = {flag.partition("=")[0].replace("_", "-") for flag in flags}
    if reserved := sorted(names.intersection(_RESERVED_FLAGS)):
        raise ConfigError(f"{reserved[0]} can't be given: training needs its own setting there")
    if "--api-key" in names or os.environ.get("VLLM_API_KEY"):
        raise ConfigError(
            "--api-key and VLLM_API_KEY would lock the trainer out, and not guard the weights: "
            "keep the server on a private network instead"
        )
    if problem := Policy.why_not_a_model(model):
        raise ConfigError(problem)
    arguments = ["--model", model, "--disable-uvicorn-access-log", *flags]
    if "--host" not in names:
        arguments += ["--host", "127.0.0.1"]
    for name, value in engine_settings().items():
        arguments.append(f"--{name.replace('_', '-')}")
        if value is not True:
            arguments += value if isinstance(value, list) else [value]
    run_api_server([*arguments, "--middleware", "envhub.integrations.vllm.server.WeightSync"])
