"""The names of Android apps, and their packages."""

import re
from collections.abc import Mapping

from envhub.errors import ConfigError
from envhub.gui import BadAction

_MOBILEWORLD = {
    "Settings": "com.android.settings",
    "Chrome": "com.android.chrome",
    "Camera": "com.android.camera2",
    "Clock": "com.google.android.deskclock",
    "Contacts": "com.google.android.contacts",
    "Maps": "com.google.android.apps.maps",
    "SMS": "com.google.android.apps.messaging",
    "Files": "com.google.android.documentsui",
    "Calendar": "org.fossify.calendar",
    "Mail": "com.gmailclone",
    "Taodian": "com.testmall.app",
    "Mattermost": "com.mattermost.rnbeta",
    "Mastodon": "org.joinmastodon.android.mastodon",
    "Gallery": "gallery.photomanager.picturegalleryapp.imagegallery",
}
_PACKAGE = re.compile(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", re.ASCII)


class Apps:
    """MobileWorld's apps and those in `extra`, where None removes one. Letter case is ignored."""

    def __init__(self, extra: Mapping[str, str | None] | None = None) -> None:
        if not isinstance(extra, Mapping | None):
            raise ConfigError(f"apps must map names to packages, not {extra!r}")
        pairs = (*_MOBILEWORLD.items(), *(extra or {}).items())
        merged = {str(name).casefold(): (str(name), package) for name, package in pairs}
        self._packages = {name: package for name, package in merged.values() if package is not None}
        for name, package in self._packages.items():
            if not (isinstance(package, str) and _PACKAGE.fullmatch(package)):
                raise ConfigError(f"apps: {name} needs a package like org.my.app, not {package!r}")
        self.names = tuple(self._packages)

    def package_of(self, name: str) -> str:
        for known, package in self._packages.items():
            if known.casefold() == name.strip().casefold():
                return package
        raise BadAction(f"there is no app {name[:100]!r}, only {', '.join(self.names)}")

    def name_of(self, package: str) -> str:
        return {known: name for name, known in self._packages.items()}.get(package, package)
