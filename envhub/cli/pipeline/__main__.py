"""Runs one stage's command. Its arguments name variables, since any user can list a process's."""

import sys

from envhub.cli import main
from envhub.io.redaction import resolved

if __name__ == "__main__":
    sys.exit(main(resolved(sys.argv[1:])))
