"""Start a vLLM server that a training run can sample from and send its weights to.

It has no authentication: whoever reaches it can replace its weights. So it listens on loopback
unless you give --host.
"""

import argparse
import os
import sys

from envhub.errors import ConfigError
from envhub.extras import require_extra

_OWN_FLAGS = ("--logprobs-mode", "--generation-config", "--worker-extension-cls", "--middleware")
_RULED_OUT = (*_OWN_FLAGS, "--logits-processors", "--no-enable-prefix-caching", "--model")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the policy's name or folder")
    parser.add_argument(
        "flags",
        nargs=argparse.REMAINDER,
        help="those of `vllm serve`, such as --host, --port and --tensor-parallel-size",
    )


def run(options: argparse.Namespace) -> None:
    require_extra("vllm", "A vLLM server")
    from envhub.integrations.transformers import Policy
    from envhub.integrations.vllm.settings import engine_settings

    given = {flag.partition("=")[0].replace("_", "-") for flag in options.flags}
    if taken := sorted(given.intersection(_RULED_OUT)):
        raise ConfigError(f"{taken[0]} can't be given: training needs its own setting there")
    if "--api-key" in given or os.environ.get("VLLM_API_KEY"):
        raise ConfigError(
            "--api-key and VLLM_API_KEY would lock the trainer out, and not guard the weights: "
            "keep the server on a private network instead"
        )
    if problem := Policy.why_not_a_model(options.model):
        raise ConfigError(problem)
    flags = [*options.flags, *([] if "--host" in given else ["--host", "127.0.0.1"])]
    for name, value in engine_settings().items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        flags += [f"--{name.replace('_', '-')}", *values]
    flags += ["--middleware", "envhub.integrations.vllm.server.WeightSync"]
    sys.argv[1:] = ["--model", options.model, "--disable-uvicorn-access-log", *flags]

    from vllm.entrypoints.launchers.api_server.entry import main

    main()
