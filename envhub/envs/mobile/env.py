"""The simulated phone as an environment."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

from annotated_types import Interval

from envhub.contract import Split
from envhub.envs.mobile import expert, functions, touch
from envhub.envs.mobile.appearance import Appearance
from envhub.envs.mobile.apps import APPS, LAUNCHER, LAUNCHER_PACKAGE, app_in_front
from envhub.envs.mobile.apps.app import Route
from envhub.envs.mobile.content.data import Data, is_reached
from envhub.envs.mobile.layout import HEIGHT, WIDTH, lay_out
from envhub.envs.mobile.nodes import PhoneScreen, to_pixels
from envhub.envs.mobile.state import Frame, Phone
from envhub.envs.mobile.tasks import TEMPLATES, PhoneTasks, template_of
from envhub.envs.mobile.tasks.task import TaskDraw
from envhub.envs.simulated import SimulatedEnv
from envhub.envs.task_types import TaskTypes, choose_types, narrowed_source
from envhub.gui import Action, BadAction
from envhub.gui.env import GuiEnv, ObservationMode, Pixels
from envhub.gui.menu import tap
from envhub.gui.screen import Screen, ViewNode
from envhub.gui.uiautomator import write_dump
from envhub.validation import validated

_NOTHING_TO_ADD = "I have nothing to add to my request."


class MobileEnv(GuiEnv, SimulatedEnv):
    """A simulated phone with eight apps. The task decides its data, and the seed its appearance.

    Args:
        width: The screen's width in pixels. Its ratio to the height is 9:20.
        font: A font file to use instead of Roboto, such as one with Chinese glyphs.
        task_types: Names of templates, or patterns such as `settings.*`.
        user: Answers `ask_user`, given the instruction and the question. That instruction includes
            the detail that the agent was not told. By default, the reply is that detail.
        start: `app` starts an episode inside its task's first app.
    """

    tasks: PhoneTasks
    simulated = forkable = True
    apps = tuple(APPS)
    _shown: Phone | None = None
    _shared = frozenset({"_phone", "_shown", "_layout", "_phone_task", "_reads", "_user"})
    _shared |= {"screen", "tools", "observation_space"}  # those of GuiEnv

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        observation_mode: ObservationMode = "screenshot",
        width: Annotated[int, Interval(ge=180, le=2160)] = 720,
        font: str | os.PathLike[str] | None = None,
        task_types: TaskTypes = None,
        user: Callable[[str, str], Any] | str | None = None,
        start: Literal["home", "app"] = "home",
        render_mode: str | None = None,
    ) -> None:
        size = int(width), int(width) * HEIGHT // WIDTH
        super().__init__(split, size, observation_mode, render_mode)
        self.tasks = PhoneTasks(split, choose_types(task_types, TEMPLATES))
        self._starts_in_app = start == "app"
        self.source = narrowed_source("generated", task_types)
        if self._starts_in_app:
            self.source += ", from in the app"
        self._font: str | None = None
        self._user: Callable[..., Any] | None = None
        if font is not None:
            from envhub.envs.mobile.drawing.lettering import check_font

            self._font = check_font(font)
        if user is not None:
            from envhub.tools.hooks import find_function

            self._user = find_function("user", user)
            self.simulated = False  # the function may block

    def xml(self) -> str:
        """The screen as `uiautomator dump` would write it."""
        self._require_reset()
        app = APPS.get(self.screen.app)
        return write_dump(self.screen.root, app.package if app else LAUNCHER_PACKAGE)

    def expert_action(self) -> str:
        """The next action of a solution. It gives up after a wrong message, email or order."""
        self._require_reset()
        task = self._phone_task
        phone = self._phone
        route = expert.route_to(task.goal, phone.data)
        if self._reads and not phone.data.changed:
            route = Route(self._reads)
        elif task.detail and not self._has_asked:
            return str(Action("ask_user", text="Can you tell me exactly what you mean?"))
        elif task.call and not self._has_called:
            return str(task.call)
        if route is None:
            return str(Action("answer" if task.answer else "finished", text=task.answer))
        move = expert.next_move(route, phone, self._layout)
        if isinstance(move, Action):
            return str(move)
        bounds = to_pixels(move, self.size[0] / WIDTH)
        index = [element.bounds for element in self.screen.elements].index(bounds)
        return tap("click", index, ViewNode(bounds), self._by_index)

    def __getstate__(self) -> dict[str, Any]:
        """The state without the layout, which holds closures and follows from the phone."""
        return {name: value for name, value in vars(self).items() if name != "_layout"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_phone" in state:
            self._layout = lay_out(self._phone)

    def _why_no_tasks(self) -> str:
        return (
            f"none of these templates is in the {self.split!r} split: 'test' has those that are "
            "held out, and 'train' and 'val' have the others"
        )

    def _start(self, task: str) -> str:
        template = TEMPLATES[template_of(task)]
        draw = TaskDraw(task)
        self._phone_task = template.generate(draw)
        appearance = Appearance.drawn(int(self.np_random.integers(1 << 62)))
        phone = Phone(Data(draw.data.content), appearance, (Frame(LAUNCHER),))
        self._phone = phone.open(APPS[template.app].page) if self._starts_in_app else phone
        self._reads = self._phone_task.reads
        self._answer = ""
        self._has_asked = False
        self._has_called = False
        return self._phone_task.instruction

    def _look(self) -> Screen:
        phone = self._phone
        if phone is self._shown:
            return self.screen
        self._layout = lay_out(phone)
        self._shown = phone
        if self._reads and phone.frame.page == self._reads[-1]:
            self._reads = ()
        return PhoneScreen(self._layout, app_in_front(phone), phone.frame.focus, self.size[0])

    def _draw(self) -> Pixels:
        from envhub.envs.mobile.drawing.painter import paint  # text mode never loads Pillow

        return paint(self._phone, self._layout, self.size, self._font)

    def _perform(self, action: Action) -> str | None:
        reply = None
        if action.action_type == "answer":
            self._answer = action.text or ""
        elif action.action_type == "ask_user":
            reply = self._ask(action.text or "")
            self._has_asked = True
        elif action.action_type == "mcp":
            if not self._phone_task.call:
                raise BadAction("this task has no tools")
            reply = json.dumps(functions.result_of(action, self._task))
            if action == self._phone_task.call:
                self._has_called = True
        self._phone = touch.perform(action, self._phone, self._layout, self.size)
        return reply

    def _ask(self, question: str) -> str:
        if self._user is None:
            return self._phone_task.detail or _NOTHING_TO_ADD
        from envhub.tools.hooks import run_function

        instruction = f"{self._instruction} {self._phone_task.detail}".strip()
        return str(run_function("user", self._user, instruction, question))

    def _judge(self) -> float:
        is_done = is_reached(self._phone.data, self._phone_task.goal)
        return float(is_done and self._phone_task.accepts(self._answer))

    def _functions(self) -> Sequence[Mapping[str, Any]]:
        return functions.DEFINITIONS if self._phone_task.call else ()

    def _state(self) -> str:
        """The phone's state and what the agent has learned, which changes what it can achieve."""
        has_detail = self._has_asked and bool(self._phone_task.detail)
        learned = has_detail, self._has_called, int(bool(self._reads))
        return f"{learned}{self._phone.fingerprint()}"

    def _facts(self) -> dict[str, Any]:
        return {"task_type": template_of(self._task)}
