"""Browse curves and episodes on a local web page, also while a run is still writing them."""

import argparse
from pathlib import Path

from envhub.errors import check_count
from envhub.integrations.viewer.server import Viewer
from envhub.integrations.viewer.subject import ViewedFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN", help="a run's or a report's folder, or a store")
    parser.add_argument("--port", type=int, default=8765, help="0 for any free one (default: 8765)")


def run(options: argparse.Namespace) -> None:
    check_count("--port", options.port, 0, 65535)
    with Viewer(ViewedFiles(Path(options.path).expanduser()), options.port) as viewer:
        print(f"Open {viewer.url} in a browser. Ctrl-C ends this.", flush=True)
        viewer.serve_forever()
