"""TEMPORARY, until its last importer is changed."""

from envhub.integrations.settings.short_names import read_pairs as read_settings  # noqa: F401
