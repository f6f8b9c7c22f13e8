"""The training commands: each passes its flags to the function of the same name."""

import argparse
import sys
from collections.abc import Sequence

from envhub.errors import ConfigError, EnvHubError, Fault
from envhub.integrations.transformers.hardware import prepare_process
from envhub.lightning_modules.training.entry_points import fit, preflight, test, validate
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
