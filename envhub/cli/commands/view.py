"""Browse curves and episodes on a local web page, also while a run is still writing them."""

import argparse
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.viewed_runs import ViewedRuns
from envhub.io.terminal import printable
from envhub.validation import check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="RUN",
        nargs="+",
        help="The folder of a run, a sweep or a report, or a store. It need not exist yet.",
    )
    parser.add_argument(
        "--port", type=int, default=8765, help="By default 8765. 0 is any free port."
    )


def run(options: argparse.Namespace) -> None:
    check("--port", options.port, Annotated[int, Interval(ge=0, le=65535)])
    viewed = ViewedRuns([Path(path).expanduser() for path in options.paths])
    with Viewer(viewed, options.port) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C ends this.", flush=True)
        for path in viewed.awaited:
            print(f"Waiting for {printable(str(path))}, where there is no run yet.", flush=True)
        viewer.serve_forever()
