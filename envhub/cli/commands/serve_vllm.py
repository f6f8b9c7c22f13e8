"""Start a vLLM server that a training run can sample from and send its weights to.

Requests need a token: the one in ENVHUB_VLLM_TOKEN, or else one that it keeps in a file of yours,
where your training runs find it. It listens on loopback unless you give --host.
"""

import argparse

from envhub.extras import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="The policy's name or folder.")
    parser.add_argument(
        "flags",
        nargs=argparse.REMAINDER,
        help="Flags of `vllm serve`, such as --host, --port and --tensor-parallel-size.",
    )


def run(options: argparse.Namespace) -> None:
    require_extra("vllm", "A vLLM server")
    from envhub.integrations.vllm.server.launch import serve_vllm

    serve_vllm(options.model, options.flags)
