"""TEMPORARY, until its last importer is changed."""

import envhub.cli.commands.eval  # noqa: F401
