"""Starting a vLLM server for training, as `envhub serve-vllm` does."""

import json
import os
import sys
from collections.abc import Sequence

from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.integrations.transformers import Policy
from envhub.integrations.vllm.access import VARIABLE, find_or_create_token
from envhub.integrations.vllm.internals import run_api_server, runs_on_gpus
from envhub.integrations.vllm.settings import CPU_DEFAULTS, NO_VIDEO, engine_settings

_RESERVED_FLAGS = (
    *("--logprobs-mode", "--generation-config", "--worker-extension-cls", "--middleware"),
    *("--logits-processors", "--no-enable-prefix-caching", "--model"),
)
_DEFAULTS = {"host": "127.0.0.1", "limit_mm_per_prompt": json.dumps(NO_VIDEO)}
_GPU_DEFAULTS = {
    "weight_transfer_config": json.dumps({"backend": "nccl"}),
    "gpu_memory_utilization": 0.9,  # vLLM would leave no room for NCCL and arriving tensors
}


def serve_vllm(model: str, flags: Sequence[str] = ()) -> None:
    """Run a vLLM server that training can sample from and send weights to, until it is stopped.

    Requests need the token in `$ENVHUB_VLLM_TOKEN`, or else the one in this user's token file,
    which is created if it is missing. vLLM takes over the process, with its event loop and signals,
    so call this from a script.

    Args:
        model: The policy's name or folder.
        flags: Flags of `vllm serve`. Without `--host`, the server listens on loopback only.
    """
    require_extra("vllm", "A vLLM server")
    names = {flag.partition("=")[0].partition(".")[0].replace("_", "-") for flag in flags}
    if reserved := sorted(names.intersection(_RESERVED_FLAGS)):
        raise ConfigError(f"{reserved[0]} can't be given: training needs its own setting there")
    if "--api-key" in names or os.environ.get("VLLM_API_KEY"):
        raise ConfigError(
            "--api-key and VLLM_API_KEY would lock the trainer out, and not guard the weights: "
            f"the server has a token of its own, which you can choose with {VARIABLE}"
        )
    if problem := Policy.why_not_a_model(model):
        raise ConfigError(problem)
    print(f"Requests need the token in {find_or_create_token().source}.", file=sys.stderr)
    run_api_server(["--model", model, *flags, *_own_flags(names)])


def _own_flags(given: set[str]) -> list[str]:
    """The flags that training needs, and the defaults of those that are not `given`."""
    flags = ["--disable-uvicorn-access-log"]
    needed = engine_settings()  # before vLLM is imported
    defaults = _DEFAULTS | (_GPU_DEFAULTS if runs_on_gpus() else CPU_DEFAULTS)
    for name, value in (needed | defaults).items():
        flag = name.replace("_", "-")
        if name in needed or given.isdisjoint({f"--{flag}", f"--no-{flag}"}):
            flags.append(f"--{flag}")
            if value is not True:
                flags += value if isinstance(value, list) else [str(value)]
    return [*flags, "--middleware", f"{__package__}.routes.GuardedRoutes"]
