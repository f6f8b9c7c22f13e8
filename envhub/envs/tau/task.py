"""A task, and what the environment needs of a collection of tasks."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from envhub.contract import Split
from envhub.envs.tau.customer import Script
from envhub.envs.tau.domains.database import Tables
from envhub.envs.tau.domains.toolset import Toolset
from envhub.tools.calls import Call


@dataclass(frozen=True)
class TauTask:
    """What a customer wants, and how it is judged. None of it is shown to the agent.

    Attributes:
        tables: The database at the start.
        scenario: The task's `user_scenario`, in the original's layout.
        solution: Calls that leave the database as it should be.
        must_say: Texts that the agent must tell the customer.
        assertions: Sentences that a judge must find true of the conversation.
        checks_db: Whether the database counts in the score.
        script: What a scripted customer says. Only generated tasks have one.
    """

    tables: Tables
    scenario: Mapping[str, Any]
    solution: tuple[Call, ...]
    must_say: tuple[str, ...] = ()
    assertions: tuple[str, ...] = ()
    checks_db: bool = True
    script: Script | None = None
    task_type: str = ""

    def user_prompt(self, guidelines: str) -> str:
        """The system prompt of a model that plays the customer, laid out as the original's is."""
        instructions = self.scenario["instructions"]
        if not isinstance(instructions, str):
            parts = [_section(title, instructions.get(key)) for key, title in _TITLES.items()]
            instructions = "\n".join(filter(None, [f"Domain: {instructions['domain']}", *parts]))
        persona = _section("Persona", self.scenario.get("persona"))
        outline = "\n".join(filter(None, [persona, _section("Instructions", instructions)]))
        return f"{guidelines}\n\n<scenario>\n{outline}\n</scenario>"


class TaskSource(Protocol):
    """The generated or the official tasks of one domain.

    Attributes:
        source: The name of the data.
        policy: The rules that the agent is to follow.
        guidelines: How a model is to play the customer.
    """

    source: str
    policy: str
    guidelines: str
    toolset: Toolset

    def ids(self, split: Split) -> Sequence[str]: ...

    def task(self, task_id: str) -> TauTask: ...


_TITLES = {
    "reason_for_call": "Reason for call",
    "known_info": "Known info",
    "unknown_info": "Unknown info",
    "task_instructions": "Task instructions",
}


def _section(title: str, text: str | None) -> str:
    return "" if text is None else f"{title}:\n" + textwrap.indent(text, "\t")
