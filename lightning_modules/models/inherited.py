"""The settings that a run inherits from the model it starts from, or from its dataset."""

from pathlib import Path

from envhub.agents import Agent
from envhub.agents.prompting.play_settings import PlaySettings, dataset_settings_path
from envhub.components import from_config
from envhub.integrations.saved_settings import Following, SavedSettings, saved_settings

DEFAULT_AGENT = Agent()
"""The default of a module's `agent`, which stands for the inherited agent."""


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
