"""What MAI-UI's conversation tells of an action that was not taken."""

import pytest

from envhub.agents.prompting.mobile_use import MobileUse
from envhub.agents.records.messages import Message
from envhub.gui import Action
from envhub.gui.mai_ui import write_reply
from tests.envs.mobile.fingers import Fingers


@pytest.mark.parametrize(
    ("action", "is_told"),
    [
        (Action("mcp", action_name="weather_forecast", action_json={"town": "Oslo"}), True),
        (Action("input_text", text="Oslo"), False),
    ],
)
def test_only_a_tool_call_that_is_refused_is_answered_in_words(action, is_told):
    phone = Fingers().begin("mcp.note_weather")
    first = phone.text
    phone.send(str(action))
    assert not phone.info["valid"]
    views, replies = [Message("user", "")] * 2, [write_reply(action, (720, 1600))]
    last = MobileUse().conversation("Goal", [first, phone.text], views, replies)[-1]
    assert (last.role == "user") == last.content.endswith("named city.") == is_told
