"""MAI-UI's way for a model to operate a screen: its replies, and its conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from envhub.agents.prompting.formats import Menu, Parsed, ReplyFormat
from envhub.agents.records.messages import Message
from envhub.errors import ConfigError, check_choice
from envhub.gui.actions import Action, BadAction
from envhub.gui.geometry import Size
from envhub.gui.mai_ui import Swipes, read_reply, write_reply
from envhub.gui.responses import REFUSAL, response_in

_INSTRUCTIONS = """You operate a phone. At each step you are shown its screen. Reason inside \
<thinking> </thinking> tags, and then take one action:
<tool_call>
{"name": "mobile_use", "arguments": {"action": "click", "coordinate": [x, y]}}
</tool_call>
Coordinates run from 0 to 999, from the top left. The actions, with their other arguments:
click, double_click, long_press: coordinate
type: text, for the focused field
swipe: direction (up, down, left or right, as the finger moves)
drag: start_coordinate, end_coordinate
open: text, an app's name
system_button: button (back, home or enter)
wait
ask_user: text, a question on what the task leaves open
answer: text, which ends a task that asks a question
terminate: status (success or fail)
To call a tool, give its name in the place of mobile_use."""


@dataclass(frozen=True)
class MobileUse(ReplyFormat):
    """A reply that can't be read is the action `unknown`, which ends the episode, as in MAI-UI.

    Args:
        swipes: `scroll` is MAI-UI's own route, and gives comparable scores. `swipe` also keeps
            where a swipe starts.
    """

    swipes: Swipes = "scroll"

    def __post_init__(self) -> None:
        check_choice("swipes", self.swipes, get_args(Swipes))

    def instructions(self, menu: Menu) -> str:
        _size(menu)
        return _INSTRUCTIONS

    def parse(self, reply: str, menu: Menu) -> Parsed:
        try:
            return [str(read_reply(reply, _size(menu), self.swipes).action)], True
        except BadAction as error:
            return [str(Action("unknown", text=str(error)))], False

    def write(self, actions: Sequence[str], menu: Menu) -> str:
        return write_reply(Action.parse(actions[0]), _size(menu))

    def conversation(
        self,
        goal: str,
        observations: Sequence[str],
        views: Sequence[Message],
        replies: Sequence[str],
    ) -> list[Message]:
        """The goal, and then each view and the reply to it. A view with nothing left is dropped."""
        messages = [Message("user", goal)]
        for observation, view, reply in zip(observations, views, [*replies, None], strict=True):
            if response := response_in(observation):
                label = "The tool returns: " * (response.action_type == "mcp")
                view = Message("user", label + response.text)
            elif observation.startswith(REFUSAL) and _calls_tool(messages[-1]) and not view.content:
                view = replace(view, content=observation.partition("\n")[0])  # no screen shows it
            messages += [view] if view.content or view.images else []
            messages += [] if reply is None else [Message("assistant", reply)]
        return messages


def _calls_tool(reply: Message) -> bool:
    try:
        return read_reply(reply.content, (1, 1)).action.action_type == "mcp"
    except BadAction:
        return False


def _size(menu: Menu) -> Size:
    if not menu.screen or menu.max_actions > 1:
        raise ConfigError("MobileUse needs a GUI environment with screenshots, and max_actions 1")
    return menu.screen
