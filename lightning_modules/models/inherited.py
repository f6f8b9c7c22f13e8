"""The settings that a run inherits from the model it starts from, or from its dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from envhub.agents import Agent
from envhub.agents.prompting.play_settings import PlaySettings, dataset_settings_path
from envhub.components import changed_fields, from_config
from envhub.errors import EnvHubError
from envhub.integrations.saved_settings import Following, SavedSettings, saved_settings

DEFAULT_AGENT = Agent()
"""The default of a module's `agent`, which stands for the inherited agent."""

_PROMPT_SETTINGS = (
    *("system_prompt", "turn_prompt", "history_prompt", "unchanged_text", "reply_format"),
    *("memory", "screenshots", "max_actions", "chat_template_kwargs"),
)


def inherited_from(
    policy: object, dataset: str | Path | None = None, following: Following = "all"
) -> SavedSettings | None:
    """The dataset's settings, since the model learns its prompts, or else the policy's."""
    if dataset:
        path = Path(dataset).expanduser()
        if settings := PlaySettings.read(dataset_settings_path(path)):
            return SavedSettings(str(path), settings, following)
    return saved_settings(policy, following) if isinstance(policy, str) else None


def inherited_agent(agent: Agent, saved: SavedSettings | None) -> Agent:
    """The saved agent if `agent` is the default, for a module that is made in Python."""
    return Agent(**from_config(saved.agent({}))) if saved and agent is DEFAULT_AGENT else agent


def prompt_differences(agent: Agent, model: str) -> list[str]:
    """The settings in which `agent` prompts otherwise than the agent saved with `model`, if any."""

    def settings_of(one: Agent) -> dict[str, Any]:
        parts: dict[str, Any] = {"memory": one.effective_memory, "reply_format": one.format_for(())}
        return changed_fields(replace(one, history=None, **parts))

    try:
        saved = saved_settings(model)
    except EnvHubError:  # the weights serve without them
        return []
    if not saved:
        return []
    try:
        ours, theirs = settings_of(agent), settings_of(inherited_agent(DEFAULT_AGENT, saved))
    except EnvHubError:  # they are not safe to build, so their text is compared
        ours, theirs = changed_fields(agent), saved.settings.agent
    return [key for key in _PROMPT_SETTINGS if ours.get(key) != theirs.get(key)]
