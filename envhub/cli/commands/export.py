"""Write stored episodes in a format that other tools read."""

import argparse
from pathlib import Path

from envhub.cli.flags import add_flags, naming_flags, read_flags
from envhub.integrations.exports.conversion import ConvertSettings, convert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ConvertSettings)


@naming_flags()
def run(options: argparse.Namespace) -> None:
    stats = convert(read_flags(options, ConvertSettings))
    output = Path(options.output).expanduser()
    print(f"Wrote {stats.episodes:,} episodes, in {stats.rows:,} rows, to {output}")
    for reason, count in stats.skipped.items():
        print(f"Left out {count:,} {reason}")
    for note in stats.notes:
        print(note)
