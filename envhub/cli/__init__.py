"""The `envhub` and `lightning` commands. Each subcommand is a module, imported only when run."""

import argparse
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence

from envhub import __version__
from envhub.errors import ConfigError, EnvHubError
from envhub.extras import require_extra
from envhub.io.redaction import unresolved
from envhub.io.terminal import printable
from envhub.processes.signals import stopping_like_ctrl_c
from envhub.processes.startup import escape_unencodable_output, lasting_imports

_COMMANDS = {
    "list": "list the environments",
    "play": "play an episode yourself",
    "check": "test an environment against the contract",
    "data": "download official data, or make tasks from a repository",
    "config": "print a shipped training config",
    "rollout": "play episodes and store them",
    "eval": "score a model, an endpoint, the expert or a random player",
    "view": "browse a run's curves and episodes",
    "dataset": "build or validate a dataset for SFT and DPO",
    "pipeline": "run collection, SFT, RL and evaluation from one file",
    "sweep": "train several settings over several seeds, and compare them",
    "export": "write stored episodes as JSONL, chats, Parquet or a verl batch",
    "serve": "serve environments, a recording chat endpoint and rollouts",
    "export-model": "write a checkpoint as a Hugging Face folder",
    "serve-vllm": "start a vLLM server for training",
}
_TRAINING_COMMANDS = {
    "fit": "train (the same as `lightning fit`)",
    "validate": "play a config's validation tasks (`lightning validate`)",
    "test": "play a config's test tasks (`lightning test`)",
    "preflight": "try a config on this hardware, or with --estimate tell whether it will fit",
}


def main(argv: Sequence[str] | None = None) -> int:
    """The `envhub` command. Returns its exit status."""
    return _guarded(_dispatch, argv)


def lightning(argv: Sequence[str] | None = None) -> int:
    """The `lightning` command. Returns its exit status."""
    return _guarded(_train, argv)


def _dispatch(args: Sequence[str]) -> None:
    if args and args[0] in _TRAINING_COMMANDS:
        _train(args)
        return
    parser = argparse.ArgumentParser(
        "envhub", description="Environments for language-model agents, and a trainer for them."
    )
    parser.add_argument("--version", action="version", version=f"envhub {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in (_COMMANDS | _TRAINING_COMMANDS).items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if args and args[0] == name:
            with lasting_imports():
                module = importlib.import_module(f"{__name__}.commands.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options, others = parser.parse_known_args(args or ["--help"])
    if hasattr(options, "overrides"):  # the command passes them on to `fit`
        options.overrides = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.run(options)


def _train(args: Sequence[str]) -> None:
    require_extra("train", "Training")
    with lasting_imports():
        from envhub.lightning_modules.cli import main as training

    training.main(args or ["--help"])


def _guarded(command: Callable[[Sequence[str]], None], argv: Sequence[str] | None) -> int:
    """Run a command, and turn its errors and stop signals into an exit status."""
    # So that `module:id` and `class_path` find a user's files. It comes last, and hides no package.
    if "" not in sys.path:
        sys.path.append("")
    escape_unencodable_output()
    try:
        with stopping_like_ctrl_c() as received:
            command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except EnvHubError as error:
        if os.environ.get("ENVHUB_DEBUG"):
            traceback.print_exc()
        print(f"error: {printable(unresolved(str(error)))}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 128 + (received[0] if received else signal.SIGINT)
    except BrokenPipeError:  # as after `| head`; the interpreter would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
