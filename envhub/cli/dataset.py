"""Build a data set for SFT and DPO from episodes, logs and chats, or check one."""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

import yaml

from envhub.agents import Agent
from envhub.cli.options import add_agent_arguments, agent_settings
from envhub.errors import ConfigError, DataError, describe, suggestion
from envhub.integrations.datasets import (
    BuildSettings,
    build_dataset,
    validate_dataset,
)
from envhub.integrations.datasets.recordings import Coordinates
from envhub.integrations.datasets.settings import ImageFormat, OutputFormat
from envhub.integrations.datasets.writers.outputs import validation_file
from envhub.integrations.exports.phases import PHASE_HELP
from envhub.io.terminal import printable
from envhub.io.yaml_text import load_yaml

_SHOWN = 20
_NO_SETTINGS = ("run", "command", "config")
_TEXTS = ("output", "phase", "system_prompt", "turn_prompt", "unchanged_text")
_LISTS = ("input", "reply_format", "memory")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def add(name: str, summary: str, command: Callable[..., None]) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    _add_build_arguments(add("build", "convert episodes, logs and chats to samples", _build))
    validate = add("validate", "check a data set's structure, pictures and actions", _validate)
    validate.add_argument("file", metavar="FILE")
    validate.add_argument("--json", action="store_true", help="print the report as JSON")
    validate.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(options: argparse.Namespace) -> None:
    options.command(options)


def _add_build_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input", action="append", metavar="PATH", help="a file or a folder; may be repeated"
    )
    parser.add_argument("--output", metavar="FILE", help="its name ends in .jsonl")
    parser.add_argument(
        "--output-format", choices=get_args(OutputFormat), help="default: openai_messages"
    )
    parser.add_argument(
        "--val-fraction", type=float, metavar="SHARE", help="of the tasks, for NAME.val.jsonl"
    )
    parser.add_argument("--config", metavar="FILE", help="YAML with these names; flags win")
    group = parser.add_argument_group("pictures")
    group.add_argument("--image-format", choices=get_args(ImageFormat), help="default: base64")
    group.add_argument(
        "--jpeg-quality", type=int, metavar="N", help="store as JPEG (default: as they are)"
    )
    group.add_argument("--max-image-side", type=int, metavar="PIXELS", help="shrink larger ones")
    group.add_argument(
        "--coordinates", choices=get_args(Coordinates), help="in a trajectory.jsonl (default: auto)"
    )
    group = parser.add_argument_group("filters")
    group.add_argument("--phase", help=f"of our episodes: {PHASE_HELP}")
    group.add_argument("--min-score", type=float, metavar="SCORE")
    group.add_argument("--skip-failed-steps", action=argparse.BooleanOptionalAction)
    group.add_argument("--remove-duplicates", action=argparse.BooleanOptionalAction)
    add_agent_arguments(parser)


def _build(options: argparse.Namespace) -> None:
    flags = {name: value for name, value in vars(options).items() if name not in _NO_SETTINGS}
    given = read_config(Path(options.config).expanduser()) if options.config else {}
    given = {n: v for n, v in (*given.items(), *flags.items()) if v is not None}
    for name in ("input", "output"):
        if not given.get(name):
            raise ConfigError(f"give --{name}, or {name} in the config file")
    own = {field.name: given[field.name] for field in fields(BuildSettings) if field.name in given}
    settings = BuildSettings(agent=Agent(**agent_settings(argparse.Namespace(**given))), **own)
    output = Path(given["output"])
    stats = build_dataset(given["input"], output, settings, progress=True)
    lines = [
        f"Read {stats.total_steps:,} steps in {stats.total_trajectories:,} episodes"
        + f" ({stats.empty_trajectories:,} empty)" * bool(stats.empty_trajectories),
        f"Wrote {stats.written_steps - stats.val_steps:,} steps to {output}",
        *[f"Wrote {stats.val_steps:,} steps to {validation_file(output)}"]
        * bool(settings.val_fraction),
        *(f"Skipped {count:,}: {reason}" for reason, count in stats.skipped.items()),
        *_listed("note", stats.notes, len(stats.notes)),
    ]
    print(printable("\n".join(lines)))


def read_config(path: Path) -> dict[str, Any]:
    """The settings in the file of `--config`."""
    _add_build_arguments(parser := argparse.ArgumentParser())
    known = [name for name in vars(parser.parse_args([])) if name not in _NO_SETTINGS]
    try:
        given = load_yaml(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"can't read {path}: {describe(error)}") from error
    if not isinstance(given, dict):
        raise ConfigError(f"{path} must hold names and values, such as 'min_score: 1'")
    for name, value in given.items():
        if name not in known:
            raise ConfigError(
                f"{path}: there is no setting {name!r}.{suggestion(str(name), known)}"
            )
        if name in _LISTS and isinstance(value, str):
            given[name] = value = [value] if name == "input" else value.split()
        texts = value if name in _LISTS and isinstance(value, list) and value else [value]
        is_text = all(isinstance(text, str) for text in texts)
        if name in (*_TEXTS, *_LISTS) and value is not None and not is_text:
            raise ConfigError(f"{path}: {name} must be text, not {value!r:.60}")
    if inputs := given.get("input"):  # such a file travels between systems
        given["input"] = [n if Path(n).exists() else n.replace("\\", "/") for n in inputs]
    return given


def _validate(options: argparse.Namespace) -> None:
    report = validate_dataset(options.file, progress=True)
    found = f"{report.error_count:,} errors and {report.warning_count:,} warnings"
    lines = [
        *_listed("error", report.errors, report.error_count),
        *_listed("warning", report.warnings, report.warning_count),
        f"Checked {report.samples:,} samples in {report.rows:,} rows: {found}",
    ]
    print(json.dumps(asdict(report), indent=2) if options.json else printable("\n".join(lines)))
    if report.error_count or (options.strict and report.warning_count):
        raise DataError(f"{options.file} has {found}")


def _listed(kind: str, texts: list[str], count: int) -> list[str]:
    more = [f"... and {count - _SHOWN:,} more {kind}s"] * (count > _SHOWN)
    return [*(f"{kind}: {text}" for text in texts[:_SHOWN]), *more]
