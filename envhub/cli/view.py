"""TEMPORARY, until its last importer is changed."""

import envhub.cli.commands.view  # noqa: F401
