"""The whole state of a phone, as immutable data. What is on the screen follows from it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from envhub.envs.mobile.content.data import Data
from envhub.envs.mobile.look import Appearance

if TYPE_CHECKING:
    from envhub.envs.mobile.widgets import View


class AppPage(NamedTuple):
    """`view` is called with the phone and `arguments`."""

    view: "Callable[..., View]"
    arguments: tuple[Any, ...] = ()


class Frame(NamedTuple):
    """A page on the back stack.

    Attributes:
        draft: What has been entered in its form, and not saved.
        top: The first row in sight, once it has been scrolled.
        focus: The field that takes typing.
    """

    page: AppPage
    draft: Mapping[str, Any] = {}
    top: int | None = None
    focus: str = ""


class Phone(NamedTuple):
    """`stack` starts with the launcher. `toast` is a notice that lasts until the next action."""

    data: Data
    look: Appearance
    stack: tuple[Frame, ...]
    toast: str = ""

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def view(self) -> "View":
        page = self.stack[-1].page
        return page.view(self, *page.arguments)

    def open(self, page: AppPage) -> "Phone":
        return Phone(self.data, self.look, (*self.stack, Frame(page)))

    def back(self, pages: int = 1) -> "Phone":
        return Phone(self.data, self.look, self.stack[:-pages] or self.stack[:1])

    def home(self) -> "Phone":
        return Phone(self.data, self.look, self.stack[:1])

    def with_data(self, data: Data, toast: str = "") -> "Phone":
        return Phone(data, self.look, self.stack, toast)

    def with_frame(self, **changes: Any) -> "Phone":
        return Phone(self.data, self.look, (*self.stack[:-1], self.stack[-1]._replace(**changes)))

    def enter(self, name: str, value: Any) -> "Phone":
        return self.with_frame(draft={**self.frame.draft, name: value})

    def say(self, toast: str) -> "Phone":
        return Phone(self.data, self.look, self.stack, toast)

    def fingerprint(self) -> str:
        frames = [
            f"{view.__name__}{arguments or ''}{draft or ''}{top}{focus}"
            for (view, arguments), draft, top, focus in self.stack[1:]
        ]
        return "/".join(frames) + (self.data.fingerprint if self.data.changed else "")


Effect = Callable[[Phone], Phone]
