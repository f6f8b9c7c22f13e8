"""The settings with which a dataset's episodes were played, for the model that learns from it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from envhub.agents import Agent
from envhub.agents.prompting.play_settings import PlaySettings, dataset_settings_path, distinct
from envhub.components import changed_fields
from envhub.integrations.saved_settings import settings_of_run

_ALTERABLE = ("history", "memory", "screenshots")  # in recorded prompts
_SAMPLING = ("constrain", "max_tokens", "max_prompt_tokens", "trim_history")


def settings_of_input(path: Path) -> str:
    """The settings of the dataset or run at `path`, for episodes that don't carry their own."""
    settings = PlaySettings.read(dataset_settings_path(path))
    run = path if path.is_dir() else path.parent
    is_run = (run / "config.yaml").is_file() and (run / "metrics.csv").is_file()
    if settings is None and is_run and path.name in (run.name, "episodes.sqlite"):
        settings = settings_of_run(run)
    return settings.to_json() if settings else ""


def with_agent(settings: str, agent: Agent) -> str:
    """The settings of an episode whose prompts `agent` has built."""
    played = PlaySettings.from_json(settings, "an episode's settings") if settings else None
    return replace(played or PlaySettings(), agent=changed_fields(agent)).to_json()


def merge_settings(steps: Counter[str], agent: Agent) -> tuple[PlaySettings | None, bool]:
    """The dataset's settings, and whether its episodes' prompt settings differed.

    They have the most common agent, as the build's `agent` alters it, and all the environments.
    `steps` counts the written steps by their episodes' settings.
    """
    played = [
        PlaySettings.from_json(s, "an episode's settings") for s, _ in steps.most_common() if s
    ]
    if not played:
        return None, False
    altered = {name: value for name, value in changed_fields(agent).items() if name in _ALTERABLE}
    # How freely a teacher sampled says nothing about how its student should.
    agents = [one.agent_under({"temperature": None, **altered}) | altered for one in played]
    prompts = distinct({k: v for k, v in one.items() if k not in _SAMPLING} for one in agents)
    settings = PlaySettings(
        agent=agents[0],
        workflow=played[0].workflow,
        envs=distinct(entry for one in played for entry in one.envs),
        trained_on=sorted({digest for one in played for digest in one.trained_on}),
    )
    return settings, len(prompts) > 1
