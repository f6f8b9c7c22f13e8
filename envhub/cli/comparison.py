"""TEMPORARY, until its last importer is changed."""

import envhub.integrations.evaluation  # noqa: F401
