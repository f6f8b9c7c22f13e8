"""The groups of settings that several commands share.

In a command's help, the first line of a class's docstring is the heading of its flags.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from annotated_types import Ge

from envhub.agents import EnvPool
from envhub.agents.runtime.pool import Isolation
from envhub.integrations.saved_settings import Following, SavedSettings, saved_settings
from envhub.integrations.settings.checking import SettingError, Settings
from envhub.integrations.settings.short_names import Component, build, maker, read_pairs
from envhub.integrations.settings.task_models import TASK_MODELS, as_env_argument, from_words
from envhub.validation import PositiveInt

Seconds = Annotated[float, Ge(0.001)]


class TaskSettings(Settings):
    """Where the tasks come from."""

    env: str | None = None
    """An id from `envhub list`, or module:id for your own environment."""
    split: str | None = "train"
    """The split: train, val, test, all, or a name of the environment's."""
    seed: int = 0
    """The seed for choosing tasks and for sampling."""


class IsolationSettings(Settings):
    """Where the environment runs."""

    isolation: Isolation = "auto"
    """With auto, a simulated environment runs inline, and any other in worker processes."""
    max_workers: PositiveInt = 16
    """The most worker processes at once."""
    step_timeout: Seconds = 120.0
    """The time after which a call in a worker counts as a fault."""

    def open_pool(self, env: str, env_kwargs: dict[str, Any], split: str) -> EnvPool:
        """A pool of environments that runs where these settings say."""
        return EnvPool(env, env_kwargs, split=split, **self.chosen(IsolationSettings))


class EnvArguments(Settings):
    """The environment's arguments."""

    data_dir: str | None = None
    """A folder or file of data, or 'official'."""
    max_steps: int | None = None
    """The most turns in an episode."""
    user: Component = None
    """Who plays the user: model=NAME with any endpoint=URL, or script, or your own module:name."""
    judge: Component = None
    """The judge of an environment that takes one: a model as for the user, or module:name."""
    env_kwargs: dict[str, Any] | list[str] = []  # noqa: RUF012 (pydantic copies it)
    """Any other arguments of the environment. In NAME=VALUE, the value is YAML."""

    def env_arguments(self) -> dict[str, Any]:
        """These settings as arguments of `gym.make`."""
        arguments = self.env_kwargs
        if isinstance(arguments, list):
            arguments = read_pairs("env_kwargs", arguments)
        named = {"data_dir": self.data_dir, "max_episode_steps": self.max_steps}
        for name in TASK_MODELS:
            named[name] = as_env_argument(name, from_words(name, getattr(self, name)))
        return arguments | {name: value for name, value in named.items() if value is not None}


class PromptSettings(Settings):
    """How the agent is prompted.

    These are arguments of `Agent`, which has their defaults and bounds.
    """

    system_prompt: str | None = None
    """The template of the system message."""
    turn_prompt: str | None = None
    """The template of each turn's message."""
    history_prompt: str | None = None
    """The template of each earlier turn, if the turn's template has {history}."""
    unchanged_text: str | None = None
    """The text to show in place of a turn's message that repeats the previous one."""
    reply_format: Component = None
    """How a reply names its action. By default bare, and in a conversation tools."""
    memory: Component = None
    """What a prompt holds of the past. By default, full."""
    history: int | None = None
    """How many earlier turns a prompt shows. By default, all."""
    screenshots: int | None = None
    """How many of the latest screenshots a prompt shows. By default, 3."""
    max_actions: int | None = None
    """How many actions a reply may name. By default 1, and in a conversation 16."""

    def agent_arguments(self) -> dict[str, Any]:
        """The arguments of `Agent` that these settings give."""
        arguments = self.chosen(PromptSettings) | self.chosen(SamplingSettings)
        for name in arguments.keys() & {"reply_format", "memory"}:
            arguments[name] = build(name, arguments[name])
        if isinstance(options := arguments.get("chat_template_kwargs"), list):
            arguments["chat_template_kwargs"] = read_pairs("chat_template_kwargs", options)
        return arguments


class SamplingSettings(Settings):
    """How replies are sampled.

    These are arguments of `Agent` too.
    """

    constrain: bool | None = None
    """Sample only admissible actions."""
    temperature: float | None = None
    """The sampling temperature. By default 1, or the endpoint's own."""
    max_tokens: int | None = None
    """The most tokens in a reply. By default 256, or the endpoint's own limit."""
    max_prompt_tokens: int | None = None
    """The most tokens in a prompt. By default, the model's limit."""
    trim_history: bool | None = None
    """Drop the oldest turns of a prompt that is too long, as by default, or end the episode."""
    chat_template_kwargs: dict[str, Any] | list[str] | None = None
    """An option of the model's chat template, such as enable_thinking=false. The value is YAML."""


class PlayerChoice(Settings):
    """Who plays."""

    player: Literal["expert", "random"] | None = None
    """A scripted player, in place of a model."""
    model: str | None = None
    """A Hugging Face name or folder, or the model's name at the endpoint."""
    saved_settings: Following = "all"
    """Which of a trained model's saved settings to use: all, only the agent's, or none."""
    endpoint: str | None = None
    """An OpenAI-compatible base URL."""
    api_key_env: str | None = None
    """The variable that holds the endpoint's key. For OpenAI, it is OPENAI_API_KEY by default."""
    workflow: Component = None
    """How an episode is run. By default multi-turn, or for a game multi-agent."""
    value: Component = None
    """How a search values a state. By default, rollouts."""

    def find_saved(self, model: str | None) -> SavedSettings | None:
        """A model's saved settings. Only a local model can have any."""
        if model is None or self.endpoint:
            return None
        return saved_settings(model, self.saved_settings)

    def workflow_maker(self, workflow: Component) -> Callable[..., Any]:
        """What makes `workflow` from a pool and a player, with these settings' value function."""
        value = {"value": build("value", self.value)} if self.value else {}
        return maker("workflow", workflow, **value)


class PlayerSettings(
    SamplingSettings, PromptSettings, PlayerChoice, EnvArguments, IsolationSettings
):
    """All the settings of a player and of the environments that it plays."""

    def _check(self) -> None:
        if self.player and self.model is not None:
            raise SettingError("give either `player` or `model`")
        if self.api_key_env is not None and self.endpoint is None:
            raise SettingError("`api_key_env` needs `endpoint`")
