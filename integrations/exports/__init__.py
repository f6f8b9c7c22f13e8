"""Episodes in the formats that other tools read."""

from envhub.integrations.exports.files import FORMATS, Report, export, read_episodes

__all__ = ["FORMATS", "Report", "export", "read_episodes"]
