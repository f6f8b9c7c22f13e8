"""What an app gives the phone and its expert."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage


class Route(NamedTuple):
    """Open `pages` from the launcher, fill `form` in on the last, and tap the widget `key`."""

    pages: tuple[AppPage, ...]
    key: str = ""
    form: Mapping[str, Any] = {}


class App(NamedTuple):
    """Its icon has its name, in lower case.

    Attributes:
        tables: Those that it changes, in the order in which the expert mends them.
        route: From a difference, the data and the goal to a step that narrows it, if any can.
    """

    name: str
    page: AppPage
    tables: tuple[str, ...]
    route: Callable[[Difference, Data, Data], Route | None]

    @property
    def package(self) -> str:
        return f"org.envhub.{self.name.lower()}"
