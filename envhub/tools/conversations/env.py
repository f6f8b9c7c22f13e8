"""The environment in which an agent calls tools and talks to a simulated user."""

from collections.abc import Callable, Iterable
from typing import Any

from envhub.contract import Split
from envhub.tools.attempt import said
from envhub.tools.calls import BadCall
from envhub.tools.conversations.speech import SPEECH, read_speech
from envhub.tools.conversations.users import STOP, Dialogue, HasModel, User
from envhub.tools.env import RewardFunction, ToolEnv
from envhub.tools.functions import Tool
from envhub.tools.tasks import Tasks
from envhub.tools.toolbox import ToolResult

_USER_PROMPT = f"""\
You play a person who is chatting with an agent. Write only that person's next message.
Keep it short, and use your own words. Give details when the agent asks for them.
Know only what the scenario says: if the agent asks for anything else, say that you don't know.
Once your request is dealt with, or clearly will not be, write {STOP} and nothing else. \
Never write it in the message in which you agree to something, since the agent must still act.

<scenario>
{{scenario}}
</scenario>"""


class ConversationEnv(ToolEnv):
    """A `ToolEnv` in which text goes to a user, who ends the episode. There is no `answer` tool.

    A row's `instruction` is the user's first message. If it is empty, the user is asked for that.

    Args:
        user: Plays the user. None stands for the lines in each row's `script`.
    """

    guide = "Help the user. Use the tools as you need them, and ask for what you lack."
    _episode_fields = (*ToolEnv._episode_fields, "_dialogue")

    def __init__(
        self,
        split: Split,
        tasks: Tasks,
        tools: Iterable[Tool | Callable[..., Any]],
        reward: RewardFunction,
        user: User | None,
        **settings: Any,
    ) -> None:
        super().__init__(split, tasks, tools, reward, final=None, **settings)
        self._user = user
        self.threaded = isinstance(user, HasModel)
        self.tools = (*self.tools, SPEECH)
        self._actions += (SPEECH.pattern,)

    def expert_action(self) -> str:
        """The action of the task's solution that follows those that have been played."""
        script = self._solution()
        return str(script[min(self._followed, len(script) - 1)])

    @property
    def _is_handed_in(self) -> bool:
        return self._dialogue.ended

    def _opening(self) -> str:
        row = self._attempt.task
        opening = self._attempt.instruction or None
        user = tuple(row["script"]) if self._user is None else self._user
        prompt = _USER_PROMPT.format(scenario=row.get("scenario") or opening or "")
        self._dialogue = Dialogue(user, prompt, row, opening)
        self._followed = 0
        return opening or self._dialogue.open()

    def _run(self, action: str) -> list[ToolResult]:
        script = self._attempt.task.get("expert_actions")
        if isinstance(script, list) and action in script[self._followed : self._followed + 1]:
            self._followed += 1
        text = read_speech(action)
        return super()._run(action) if text is None else [self._say(text)]

    def _say(self, text: str) -> ToolResult:
        if not text.strip():
            raise BadCall("write a message to the user, or call a tool.")
        self._attempt.answer = text
        self._attempt.transcript.append(said("assistant", text))
        reply = self._dialogue.reply(text)
        if reply.strip() != STOP:
            self._attempt.transcript.append(said("user", reply))
        return ToolResult(reply, valid=True)

    def _history(self) -> list[Any]:
        return self._attempt.transcript
