"""The state of a phone and the widgets that show it, all as immutable data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from envhub.envs.mobile.appearance import Appearance
from envhub.envs.mobile.content.data import Data

Kind = Literal[
    "row", "switch", "radio", "field", "button", "icon", "knob", "fab", "app", "strip",
    "title", "heading", "text", "hero", "clock", "received", "sent", "toast",
]  # fmt: skip

Effect = Callable[["Phone"], "Phone"]


class AppPage(NamedTuple):
    """A page of an app. `view(phone, *arguments)` gives its content."""

    view: "Callable[..., View]"
    arguments: tuple[Any, ...] = ()


class Widget(NamedTuple):
    """One element of a page.

    Attributes:
        kind: A `knob` is a switch with no label. A `strip` shares its width among its children.
        detail: A second line of text.
        icon: A name in `icons.py`, or `avatar` for the label's initial.
        opens: The page that a tap opens. Otherwise a tap has the effect `tap`.
        value: What a field, a switch or a choice holds.
        key: Its name in a form's draft, and for the expert. An app's data can't imitate it.
        children: Small buttons at its right end.
    """

    kind: Kind
    label: str = ""
    detail: str = ""
    icon: str = ""
    opens: AppPage | None = None
    value: Any = None
    tap: Effect | None = None
    key: str = ""
    children: "Sequence[Widget]" = ()


class View(NamedTuple):
    """A page's content. Only `rows` scroll.

    Attributes:
        actions: Icons in the title bar.
        main: The button that adds something. The phone's appearance decides where it goes.
        starts_at_end: Whether the last rows are those in sight at first.
    """

    title: str
    rows: Sequence[Widget]
    actions: Sequence[Widget] = ()
    main: Widget | None = None
    footer: Widget | None = None
    style: Literal["page", "dialog", "launcher"] = "page"
    starts_at_end: bool = False


class Frame(NamedTuple):
    """A page on the back stack.

    Attributes:
        draft: What has been entered in its form, and not yet saved.
        top: The first row in sight, once it has been scrolled.
        focus: The key of the field that has the focus.
    """

    page: AppPage
    draft: Mapping[str, Any] = {}
    top: int | None = None
    focus: str = ""


class Phone(NamedTuple):
    """A phone's state. `stack` starts with the launcher, and `toast` lasts for one action."""

    data: Data
    appearance: Appearance
    stack: tuple[Frame, ...]
    toast: str = ""

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def view(self) -> View:
        page = self.stack[-1].page
        return page.view(self, *page.arguments)

    def open(self, page: AppPage) -> "Phone":
        return Phone(self.data, self.appearance, (*self.stack, Frame(page)))

    def back(self, pages: int = 1) -> "Phone":
        return Phone(self.data, self.appearance, self.stack[:-pages] or self.stack[:1])

    def home(self) -> "Phone":
        return Phone(self.data, self.appearance, self.stack[:1])

    def with_data(self, data: Data, toast: str = "") -> "Phone":
        return Phone(data, self.appearance, self.stack, toast)

    def with_frame(self, **changes: Any) -> "Phone":
        frame = self.stack[-1]._replace(**changes)
        return Phone(self.data, self.appearance, (*self.stack[:-1], frame))

    def enter(self, name: str, value: Any) -> "Phone":
        return self.with_frame(draft={**self.frame.draft, name: value})

    def with_toast(self, toast: str) -> "Phone":
        return Phone(self.data, self.appearance, self.stack, toast)

    def fingerprint(self) -> str:
        """Text that identifies the state. It names the pages' functions, so anchors do too."""
        frames = [
            f"{view.__name__}{arguments or ''}{draft or ''}{top}{focus}"
            for (view, arguments), draft, top, focus in self.stack[1:]
        ]
        return "/".join(frames) + (self.data.fingerprint if self.data.changed else "")
