"""Browse curves and episodes on a local web page, also while a run is still writing them."""

import argparse
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.viewed_files import ViewedFiles
from envhub.validation import check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN", help="A run's or a report's folder, or a store.")
    parser.add_argument(
        "--port", type=int, default=8765, help="By default 8765. 0 is any free port."
    )


def run(options: argparse.Namespace) -> None:
    check("--port", options.port, Annotated[int, Interval(ge=0, le=65535)])
    with Viewer(ViewedFiles(Path(options.path).expanduser()), options.port) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C ends this.", flush=True)
        viewer.serve_forever()
