"""Build a dataset for SFT and DPO from episodes, logs and chats, or validate a dataset."""

import argparse
import json
from dataclasses import asdict

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.errors import DataError
from envhub.integrations.datasets import validate_dataset
from envhub.integrations.datasets.build_job import BuildJob, first_few
from envhub.io.terminal import printable

_SUMMARIES = {
    "build": "convert episodes, logs and chats to samples",
    "validate": "check a dataset's structure, images and actions",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    build, validate = (
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in _SUMMARIES.items()
    )
    add_flags(build, BuildJob)
    validate.add_argument("file", metavar="FILE")
    validate.add_argument("--json", action="store_true", help="Print the report as JSON.")
    validate.add_argument("--strict", action="store_true", help="Fail on warnings too.")


@naming_flags()
def run(options: argparse.Namespace) -> None:
    if options.command == "build":
        read_flags(options, BuildJob).run()
        return
    report = validate_dataset(options.file, progress=True)
    found = f"{report.error_count:,} errors and {report.warning_count:,} warnings"
    lines = [
        *first_few("error", report.errors, report.error_count),
        *first_few("warning", report.warnings, report.warning_count),
        f"Checked {report.samples:,} samples in {report.rows:,} rows: {found}",
    ]
    print(json.dumps(asdict(report), indent=2) if options.json else printable("\n".join(lines)))
    if report.error_count or (options.strict and report.warning_count):
        raise DataError(f"{options.file} has {found}")
