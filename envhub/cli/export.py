"""Write stored episodes in a format that other tools read."""

import argparse
from pathlib import Path

from envhub.errors import ConfigError, check_range
from envhub.integrations.exports.files import FORMATS, export
from envhub.integrations.exports.phases import ALL, PHASE_HELP
from envhub.integrations.exports.sources import locate, read_entries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        help="an episode store, a run's folder, our JSONL, or a folder of Strands sessions",
    )
    parser.add_argument("--output", required=True, metavar="FILE")
    parser.add_argument(
        "--format", choices=FORMATS, help="default: by the file's ending, .jsonl, .parquet or .npz"
    )
    group = parser.add_argument_group("which episodes")
    group.add_argument("--phase", help=PHASE_HELP)
    group.add_argument("--iteration", type=int, metavar="N")
    group.add_argument("--min-score", type=float, metavar="SCORE")
    group.add_argument(
        "--compact", action="store_true", help="leave out those that a fault or a limit cut short"
    )
    group = parser.add_argument_group("verl")
    group.add_argument("--by", choices=("episode", "step"), default="episode", help="what a row is")
    group.add_argument("--pad-id", type=int, default=0, metavar="ID", help="default: 0")


def run(options: argparse.Namespace) -> None:
    source = locate(options.source)
    output = Path(options.output).expanduser()
    if output.exists() and output.samefile(source):
        raise ConfigError(f"{output} is the source: write to another file")
    if options.min_score is not None:
        check_range("--min-score", options.min_score, 0, 1)
    report = export(
        read_entries(source, None if options.phase == ALL else options.phase, options.iteration),
        output,
        options.format,
        by=options.by,
        compact=options.compact,
        min_score=options.min_score,
        pad_id=options.pad_id,
        phase=options.phase,
    )
    print(f"Wrote {report.episodes:,} episodes, in {report.rows:,} rows, to {output}")
    for reason, count in report.skipped.items():
        print(f"Left out {count:,} {reason}")
    for note in report.notes:
        print(note)
