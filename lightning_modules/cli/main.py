"""The training commands: each passes its flags to the function of the same name."""

import argparse
import sys
from collections.abc import Sequence

from envhub.errors import ConfigError, EnvHubError, Fault
from envhub.integrations.transformers.hardware import prepare_process
from envhub.lightning_modules.training.entry_points import (
    estimate_memory,
    fit,
    preflight,
    test,
    validate,
)
from envhub.lightning_modules.training.run import ALSO_ON_FIRST_RANK, RunStopped

_COMMANDS = {
    "fit": (fit, "train a model"),
    "validate": (validate, "evaluate a model on the validation tasks"),
    "test": (test, "evaluate a model on the test tasks"),
    "preflight": (preflight, "try a config on this hardware before a long run"),
}


def main(args: Sequence[str]) -> None:
    """Run the command that the first argument names."""
    command = _parse_command(args[0] if args else "--help")
    function, _ = _COMMANDS[command]
    prepare_process()
    if command == "preflight" and _estimated(args[1:]):
        return
    try:
        result = function(overrides=args[1:])
    except RunStopped as stop:
        if stop.can_resume:
            advice = "To go on from the last checkpoint, add --ckpt_path last"
            print(f"Stopped. {advice}", file=sys.stderr)
        if stop.signal_number:
            raise SystemExit(128 + stop.signal_number) from stop
        raise  # the caller knows which signal it was
    except EnvHubError as error:
        if ALSO_ON_FIRST_RANK in getattr(error, "__notes__", ()):
            raise SystemExit(1) from error
        raise
    if result and result.faults and command != "fit":
        raise Fault(f"{result.faults} episodes faulted, and count as unsolved")


def _estimated(args: Sequence[str]) -> bool:
    """Estimate the memory if the preflight's flags ask for that, and return whether they do."""
    parser = estimate_flags()
    try:
        options, overrides = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        raise ConfigError(str(error)) from error
    if not options.estimate and options.gpu_memory is not None:
        raise ConfigError("--gpu-memory is for an estimate: add --estimate")
    if {"-h", "--help"} & {*overrides}:
        print(parser.format_help())
        return False
    if options.estimate:
        result = estimate_memory(overrides=overrides, gpu_memory=options.gpu_memory)
        if not result.fits:
            raise EnvHubError("the run is not expected to fit")
    return bool(options.estimate)


def estimate_flags() -> argparse.ArgumentParser:
    """The parser of the flags that `preflight` takes besides those of `fit`."""
    parser = argparse.ArgumentParser(
        "envhub preflight",
        epilog="It also takes the arguments of fit:",
        add_help=False,
        allow_abbrev=False,
        exit_on_error=False,
    )
    parser.add_argument(
        "--estimate",
        action="store_true",
        help="run nothing, and estimate the memory and the checkpoints' size; needs no GPU",
    )
    parser.add_argument(
        "--gpu-memory",
        type=float,
        metavar="GIB",
        help="the memory of one GPU (default: that of this machine's, or 80 if it has none)",
    )
    return parser


def _parse_command(command: str) -> str:
    if command in _COMMANDS:
        return command
    if command not in ("-h", "--help"):
        raise ConfigError(f"the command must be one of {', '.join(_COMMANDS)}, not {command!r}")
    parser = argparse.ArgumentParser("lightning", epilog="COMMAND --help lists the settings.")
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.print_help()
    raise SystemExit(0)
