"""An app, and the routes through it that the expert follows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from envhub.envs.mobile.content.data import Data, Difference
from envhub.envs.mobile.state import AppPage


class Route(NamedTuple):
    """A plan: open `pages` from the launcher, fill in `form`, and tap the widget `key`."""

    pages: tuple[AppPage, ...]
    key: str = ""
    form: Mapping[str, Any] = {}


class App(NamedTuple):
    """An app on the phone. Its icon has the app's name, in lower case.

    Attributes:
        tables: The tables that it changes, in the order in which the expert corrects them.
        route: Takes a difference, the data and the goal. Returns a route that reduces it, if any.
    """

    name: str
    page: AppPage
    tables: tuple[str, ...]
    route: Callable[[Difference, Data, Data], Route | None]

    @property
    def package(self) -> str:
        return f"org.envhub.{self.name.lower()}"
