"""The settings with which a data set's episodes were played, for the model that learns from it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from envhub.agents.prompting.agent import Agent
from envhub.agents.prompting.play_settings import PlaySettings, beside, distinct
from envhub.components import changed_fields
from envhub.integrations.saved_settings import settings_of_run

_OF_PROMPTS = ("history", "memory", "screenshots")  # all that a build can alter in recorded ones
_OF_SAMPLING = ("constrain", "max_tokens", "max_prompt_tokens")


def settings_of_input(path: Path) -> str:
    """For episodes that don't say: those of the data set that `path` is, or of its run."""
    settings = PlaySettings.read(beside(path))
    run = path if path.is_dir() else path.parent
    if settings is None and path.name in (run.name, "episodes.sqlite") and _is_run(run):
        settings = settings_of_run(run)
    return settings.to_json() if settings else ""


def with_agent(settings: str, agent: Agent) -> str:
    """The settings of an episode whose prompts `agent` has written anew."""
    played = PlaySettings.from_json(settings, "an episode's settings") if settings else None
    return replace(played or PlaySettings(), agent=changed_fields(agent)).to_json()


def merged(steps: Counter[str], agent: Agent) -> tuple[PlaySettings | None, bool]:
    """One agent's settings and all the environments, and whether the prompts' settings differed.

    Args:
        steps: How many steps were written, by their episodes' settings.
        agent: The build's.
    """
    played = [
        PlaySettings.from_json(s, "an episode's settings") for s, _ in steps.most_common() if s
    ]
    if not played:
        return None, False
    altered = {name: value for name, value in changed_fields(agent).items() if name in _OF_PROMPTS}
    # How freely a teacher sampled says nothing about how its student should.
    agents = [own.agent_under({"temperature": None, **altered}) | altered for own in played]
    prompts = distinct({k: v for k, v in own.items() if k not in _OF_SAMPLING} for own in agents)
    settings = PlaySettings(
        agent=agents[0],
        workflow=played[0].workflow,
        envs=distinct(entry for own in played for entry in own.envs),
        trained_on=sorted({digest for own in played for digest in own.trained_on}),
    )
    return settings, len(prompts) > 1


def _is_run(folder: Path) -> bool:
    return (folder / "config.yaml").is_file() and (folder / "metrics.csv").is_file()
