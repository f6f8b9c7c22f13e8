"""From a command's settings, and a model's saved ones, to environments, players and workflows."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from envhub.agents import (
    Agent,
    Demonstrator,
    EnvPool,
    EnvWorkflow,
    ExpertPlayer,
    ModelPlayer,
    Player,
    RandomPlayer,
    Sampler,
)
from envhub.agents.prompting.play_settings import OWN_TASKS, register_own_tasks
from envhub.components import find, from_config, maker_of
from envhub.errors import ConfigError
from envhub.integrations.saved_settings import SavedSettings, listed
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.groups import PlayerSettings, PromptSettings, SamplingSettings
from envhub.io.terminal import printable
from envhub.processes import child

_tunes_process = False


def allow_process_tuning() -> None:
    """Let loading a model change settings of the whole process, such as its allocator's.

    A command calls this, and a library function may not. Our child processes always allow it.
    """
    global _tunes_process
    _tunes_process = True


def default_workflow_name(is_game: bool) -> str:
    """The short name of the workflow that runs if no setting names one."""
    return "multi-agent" if is_game else "multi-turn"


@dataclass(frozen=True)
class PlayerSetup:
    """Settings, with a model's saved settings standing in for those that were left out.

    Attributes:
        env: The environment. Of a server's several, it is the first.
        is_evaluation: Whether the player is scored. It then has its validation temperature, and
            plays a game against fixed opponents.
    """

    settings: PlayerSettings
    saved: SavedSettings | None
    env: str | None
    is_evaluation: bool = False

    def with_env(self) -> Self:
        """The same with the model's environment, if the settings name none."""
        if self.saved and self.env in (None, OWN_TASKS):
            entry = self.saved.env()
            if entry.get("tasks"):
                reward = find(entry["reward"]) if entry.get("reward") else None
                register_own_tasks(entry["tasks"], reward)
            return replace(self, env=entry["env"])
        if self.env is None:
            model = self.settings.model
            why = f". No model with saved settings was found at {model}" if model else ""
            raise ConfigError(f"name the environment: an id from `envhub list`, or module:id{why}")
        return self

    def env_arguments(self, env: str | None = None) -> dict[str, Any]:
        """The arguments of `gym.make` for `env`, by default for the setup's own environment."""
        return self._saved_env_arguments(env or self.env) | self.settings.env_arguments()

    def open_pool(self, split: str, env: str | None = None) -> EnvPool:
        """A pool of `env`, by default of the setup's own environment."""
        return self.settings.open_pool(str(env or self.env), self.env_arguments(env), split)

    def agent_arguments(self) -> dict[str, Any]:
        """The arguments of `Agent`."""
        return dict(from_config(self._saved_agent())) | self.settings.agent_arguments()

    def saved_workflow(self) -> dict[str, Any] | None:
        """The config of the model's workflow, if it applies here and no setting names another."""
        saved = self.saved
        if not saved or self.settings.workflow or not saved.settings.entries_of(self.env or ""):
            return None
        return saved.workflow(with_opponents=self.is_evaluation)

    def saved_in_force(self) -> dict[str, Any]:
        """The model's saved settings that no setting overrides, by name."""
        in_force = self._saved_agent()
        if workflow := self.saved_workflow():
            in_force["workflow"] = workflow
        return in_force | self._saved_env_arguments(self.env)

    def announce_saved(self) -> None:
        """Print the saved settings that are used, so that none is a surprise."""
        if self.saved and (in_force := self.saved_in_force()):
            model = printable(self.saved.model)
            print(f"As {model} was trained: {listed(in_force)}", file=sys.stderr)

    def workflow_maker(self, envs: EnvPool) -> Callable[..., Any]:
        """What makes the workflow from a pool and a player."""
        if saved := self.saved_workflow():
            return maker_of(saved)
        chosen = self.settings.workflow or default_workflow_name(bool(envs.traits.roles))
        return self.settings.workflow_maker(chosen)

    def make_workflow(
        self, envs: EnvPool, wrap: Callable[[Player], Player] = lambda player: player
    ) -> EnvWorkflow:
        """The workflow with its player. `wrap` may replace the player, as to add labels."""
        make = self.workflow_maker(envs)
        make(envs, RandomPlayer())  # so that a wrong setting is rejected before a model loads
        player = self.make_player(records_prompts=not self.is_evaluation)
        assert player
        workflow: EnvWorkflow = make(envs, wrap(player))
        if self.is_evaluation and not self.settings.workflow:
            return workflow.for_validation()
        return workflow

    def make_player(self, records_prompts: bool = False) -> Player | None:
        """The player, if the settings name one.

        Args:
            records_prompts: Have a script record the prompts that a model would have received.
        """
        settings = self.settings
        arguments = self.agent_arguments()
        if settings.model is not None:
            agent = Agent(**arguments)
            return ModelPlayer(_make_sampler(settings, settings.model), agent)
        allowed = PromptSettings.model_fields if records_prompts else {}
        unused = [key for key in arguments if key not in allowed and arguments[key] is not False]
        if settings.endpoint:
            unused.append("endpoint")
        if unused:
            instead = ", not `player`" if settings.player else ""
            raise SettingError(f"`{unused[0]}` needs `model`{instead}")
        if settings.player is None:
            return None
        script: Player = ExpertPlayer() if settings.player == "expert" else RandomPlayer()
        return Demonstrator(script, Agent(**arguments)) if records_prompts else script

    def _saved_env_arguments(self, env: str | None) -> dict[str, Any]:
        return self.saved.env_kwargs(env or "", self.settings.env_arguments()) if self.saved else {}

    def _saved_agent(self) -> dict[str, Any]:
        if not self.saved:
            return {}
        overrides = self.settings.chosen(PromptSettings) | self.settings.chosen(SamplingSettings)
        arguments = self.saved.agent(overrides)
        temperature = self.saved.settings.val_temperature
        is_used = self.saved.following != "none" and "temperature" not in overrides
        if self.is_evaluation and is_used and temperature is not None:
            arguments["temperature"] = temperature
        return arguments


def _make_sampler(settings: PlayerSettings, model: str) -> Sampler:
    if settings.endpoint is not None:
        from envhub.integrations.openai import OpenAISampler

        send_seed = bool(getattr(settings, "seed", 0))  # a server has no seed
        return OpenAISampler(
            settings.endpoint, model, api_key_env=settings.api_key_env, send_seed=send_seed
        )
    from envhub.integrations.transformers import hardware, load_sampler

    if _tunes_process or child.is_direct_child:
        hardware.prepare_process()
    return load_sampler(model)
