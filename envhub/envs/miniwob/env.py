"""The pages of the `miniwob` package as a GUI environment."""

import importlib.util
import io
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import PIL.Image
from annotated_types import Interval

from envhub.contract import Split
from envhub.envs.task_types import TaskTypes, choose_types, narrowed_source
from envhub.errors import ConfigError
from envhub.extras import require_extra
from envhub.gui import Action, BadAction
from envhub.gui.actions import TAPS
from envhub.gui.env import GuiEnv, ObservationMode, Pixels
from envhub.gui.geometry import finger_of, rescaled, stroke
from envhub.gui.screen import Screen, ViewNode
from envhub.registry.task_ids import NumberedTasks
from envhub.validation import validated

if TYPE_CHECKING:
    from envhub.envs.miniwob.browser import Browser

_PAGE = 160, 210
_TASKS_OF_A_PAGE = {"train": 10_000, "val": 100, "test": 100}
# The package has these pages too, but does not register them.
_REAL_TIME = ("button-delay", "chase-circle", "hover-shape", "moving-items", "simon-says")
_STEP_MILLISECONDS = 500  # of the page's own clock: longer than its animations
_MAX_TYPED = 1_000
_SCROLLED_BY_FINGER = {"up": (0, 1), "down": (0, -1), "left": (1, 0), "right": (-1, 0)}


class MiniWoBEnv(GuiEnv):
    """The MiniWoB++ web tasks, in headless Chromium.

    The page ends an episode. The score is its reward with no time penalty, and at least 0.

    Args:
        task_types: The pages to offer, such as `click-button`. By default, all.
        scale: Screenshots have this many times the page's 160 x 210 pixels.
        chromium: The browser's program, and `chromedriver` its driver. By default, those on PATH.
    """

    action_types = frozenset(
        {*TAPS, "input_text", "keyboard_enter", "scroll", "swipe", "drag", "wait"}
        | {"status", "finished", "unknown"}
    )

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        task_types: TaskTypes = None,
        scale: Annotated[int, Interval(ge=1, le=8)] = 1,
        chromium: str | None = None,
        chromedriver: str | None = None,
        observation_mode: ObservationMode = "screenshot",
        render_mode: str | None = None,
    ) -> None:
        require_extra("miniwob", "MiniWoB")
        from envhub.envs.miniwob.browser import find_programs

        super().__init__(split, (_PAGE[0] * scale, _PAGE[1] * scale), observation_mode, render_mode)
        self._pages = _find_pages(task_types)
        self._scale = scale
        self.tasks = NumberedTasks(_TASKS_OF_A_PAGE, split, [*self._pages])
        self.source = narrowed_source("miniwob", task_types)
        self._programs = find_programs(chromium, chromedriver)
        self._opened: Browser | None = None

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    @property
    def _browser(self) -> "Browser":
        if not (self._opened and self._opened.is_open):
            raise ConfigError("the browser is closed: call reset() first")
        return self._opened

    def _start(self, task: str) -> str:
        from envhub.envs.miniwob.browser import Browser

        if not (self._opened and self._opened.is_open):
            self._opened = Browser(self._programs, _PAGE, self._scale)
        split, self._page_name, _ = task.split("/")
        self._browser.load(self._pages[self._page_name].as_uri())  # or it would keep its state
        instruction = self._browser.call("start", task, "test" if split == "test" else "train")
        self._pass_time()
        return str(instruction)

    def _look(self) -> Screen:
        page = self._page
        nodes = tuple(ViewNode(**n | {"bounds": tuple(n["bounds"])}) for n in page["nodes"])
        root = ViewNode((0, 0, *self.size), children=nodes, scrollable=page["scrollable"])
        return Screen("Browser", root)

    def _draw(self) -> Pixels:
        return np.array(PIL.Image.open(io.BytesIO(self._browser.screenshot())).convert("RGB"))

    def _perform(self, action: Action) -> None:
        action = rescaled(action, self.size, _PAGE)
        browser = self._browser
        match action:
            case Action("click" | "double_tap" | "long_press", x=int(x), y=int(y)):
                browser.click(x, y, 2 if action.action_type == "double_tap" else 1)
            case Action("drag"):
                browser.drag(*stroke(action, _PAGE))
            case Action("scroll" | "swipe"):
                start = stroke(action._replace(action_type="swipe"), _PAGE)[:2]
                browser.call("scroll", *start, *_SCROLLED_BY_FINGER[finger_of(action)])
            case Action("keyboard_enter"):
                browser.type("\n")
            case Action("input_text", text=str(text)):
                # WebDriver reads some unprintable characters as Control, F5 and the like.
                if len(text) > _MAX_TYPED or not all(c.isprintable() or c in "\n\t" for c in text):
                    raise BadAction(f"up to {_MAX_TYPED:,} printable characters can be typed")
                if action.x is not None and action.y is not None:
                    browser.click(action.x, action.y)
                browser.type(text, clear=bool(action.clear_text))
        self._pass_time()

    def _pass_time(self) -> None:
        self._page: dict[str, Any] = self._browser.call("look", _STEP_MILLISECONDS)

    def _is_over(self) -> bool:
        return bool(self._page["done"])

    def _judge(self) -> float:
        return min(max(float(self._page["reward"] or 0), 0.0), 1.0)

    def _facts(self) -> dict[str, Any]:
        return {"task_type": self._page_name}


def _find_pages(names: TaskTypes) -> dict[str, Path]:
    """The chosen pages' files. Importing the package would register its own environments."""
    package: Any = importlib.util.find_spec("miniwob")
    folder = Path(package.origin).parent / "html" / "miniwob"
    known = [page.stem for page in sorted(folder.glob("*.html")) if page.stem not in _REAL_TIME]
    return {name: folder / f"{name}.html" for name in choose_types(names, known)}
