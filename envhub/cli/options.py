"""Flags that several subcommands share: which environment, which tasks, and who plays."""

import argparse
from typing import Any, get_args

from envhub.agents import EnvPool
from envhub.agents.runtime.pool import Isolation
from envhub.agents.sampling.sampler import MAX_TOKENS, TEMPERATURE
from envhub.cli import parts
from envhub.components import from_config
from envhub.contract import SPLITS, Split
from envhub.integrations.saved_settings import Following, SavedSettings

SAMPLING_FLAGS = ("constrain", "temperature", "max_tokens", "max_prompt_tokens")
_AGENT_FLAGS = (
    "system_prompt",
    "turn_prompt",
    "unchanged_text",
    "reply_format",
    "memory",
    "history",
    "screenshots",
    "max_actions",
    *SAMPLING_FLAGS,
)


def add_env_arguments(
    parser: argparse.ArgumentParser, split: Split | None, has_model: bool = False
) -> None:
    """If the command `has_model`, the environment may be left to that model's saved settings."""
    parser.add_argument(
        "env",
        nargs="?" if has_model else None,
        help="an id from `envhub list`, or module:id for your own"
        + " (default: the one that the model was trained on)" * has_model,
    )
    group = parser.add_argument_group("environment")
    if split:
        group.add_argument(
            "--split",
            default=None if split == "test" else split,
            help=f"{', '.join(SPLITS)}, or a name of the environment's (default: {split}"
            + ", or all of a file that names no split" * (split == "test")
            + ")",
        )
        group.add_argument("--seed", type=int, default=0, help="fixes tasks and sampling")
        add_isolation_arguments(group)
    add_setting_arguments(group)


def add_isolation_arguments(group: Any) -> None:
    group.add_argument(
        "--isolation",
        choices=get_args(Isolation),
        default="auto",
        help="where instances run (default: inline if simulated, or else in worker processes)",
    )
    group.add_argument("--max-workers", type=int, default=16, metavar="N", help="default: 16")
    group.add_argument(
        "--step-timeout", type=float, default=120.0, metavar="SECONDS", help="default: 120"
    )


def add_setting_arguments(group: Any) -> None:
    group.add_argument("--data-dir", help="a folder or file of data, or 'official'")
    group.add_argument("--max-steps", type=int, metavar="N", help="the limit on an episode's turns")
    group.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument for the environment, with a YAML value; may be repeated",
    )


def env_kwargs(options: argparse.Namespace, env: str = "") -> dict[str, Any]:
    """The arguments that flags gave, over those that the model has saved for `env`."""
    given = _env_flags(options)
    return (saved.env_kwargs(env, given) if (saved := _saved(options)) else {}) | given


def _env_flags(options: argparse.Namespace) -> dict[str, Any]:
    kwargs = parts.read_settings("--set", options.set)
    flags = {"data_dir": options.data_dir, "max_episode_steps": options.max_steps}
    return kwargs | {name: value for name, value in flags.items() if value is not None}


def open_pool(
    options: argparse.Namespace, env: str, split: str, kwargs: dict[str, Any] | None = None
) -> EnvPool:
    return EnvPool(
        env,
        kwargs or env_kwargs(options, env),
        split=split,
        isolation=options.isolation,
        max_workers=options.max_workers,
        step_timeout=options.step_timeout,
    )


def add_player_arguments(parser: argparse.ArgumentParser, serves: bool = False) -> Any:
    """Returns the flags that exclude each other. A server needs none, and has several workflows."""
    group = parser.add_argument_group("player")
    who = group.add_mutually_exclusive_group(required=not serves)
    who.add_argument("--player", choices=("expert", "random"), help="a scripted player")
    who.add_argument("--model", help="a Hugging Face name or folder, or its name at --endpoint")
    group.add_argument(
        "--saved-settings",
        choices=get_args(Following),
        default="all",
        help="which of the settings that a trained model carries stand in for missing flags: "
        "all (the default), only the agent's, or none",
    )
    group.add_argument("--endpoint", metavar="URL", help="an OpenAI-compatible base URL")
    group.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the variable that holds the endpoint's key (default for OpenAI: OPENAI_API_KEY)",
    )
    parts.add_argument(group, "workflow", "multi-turn, or for a game multi-agent", repeats=serves)
    parts.add_argument(group, "value", "rollouts")
    group = add_agent_arguments(parser)
    group.add_argument(
        "--constrain", action=argparse.BooleanOptionalAction, help="sample admissible actions only"
    )
    group.add_argument(
        "--temperature", type=float, help=f"default: {TEMPERATURE}, or the endpoint's own"
    )
    group.add_argument(
        "--max-tokens", type=int, metavar="N", help=f"default: {MAX_TOKENS}, or the endpoint's own"
    )
    group.add_argument("--max-prompt-tokens", type=int, metavar="N", help="default: the model's")
    return who


def add_agent_arguments(parser: argparse.ArgumentParser) -> Any:
    """Those that shape a prompt. Returns their group."""
    group = parser.add_argument_group("the agent")
    group.add_argument("--system-prompt", metavar="TEMPLATE")
    group.add_argument("--turn-prompt", metavar="TEMPLATE")
    group.add_argument("--unchanged-text", metavar="TEXT", help="shown for a repeated turn prompt")
    parts.add_argument(group, "reply_format", "bare")
    parts.add_argument(group, "memory", "full")
    group.add_argument(
        "--history", type=int, metavar="N", help="earlier turns shown (default: all)"
    )
    group.add_argument("--screenshots", type=int, metavar="N", help="latest shown (default: 3)")
    group.add_argument("--max-actions", type=int, metavar="N", help="in one turn (default: 1)")
    return group


def agent_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `Agent` that flags gave, over those that the model has saved."""
    given = _agent_flags(options)
    parts_given = {n: parts.choose(n, given[n])() for n in ("reply_format", "memory") if n in given}
    return dict(from_config(_saved_agent(options))) | given | parts_given


def saved_workflow(options: argparse.Namespace) -> dict[str, Any] | None:
    """The config of the model's workflow, unless a flag names another."""
    if not (saved := _saved(options)) or options.workflow:
        return None
    is_trained_on = saved.settings.entries_of(_first_env(options))
    return saved.workflow(with_opponents=_scores(options)) if is_trained_on else None


def settings_in_force(options: argparse.Namespace) -> dict[str, Any]:
    """The model's saved settings that no flag overrides, by name."""
    if not (saved := _saved(options)):
        return {}
    workflow = saved_workflow(options)
    env = saved.env_kwargs(_first_env(options), _env_flags(options))
    return _saved_agent(options) | ({"workflow": workflow} if workflow else {}) | env


def _agent_flags(options: argparse.Namespace) -> dict[str, Any]:
    return {n: value for n in _AGENT_FLAGS if (value := getattr(options, n, None)) is not None}


def _saved_agent(options: argparse.Namespace) -> dict[str, Any]:
    if not (saved := _saved(options)):
        return {}
    given = _agent_flags(options)
    agent = saved.agent(given)
    temperature = saved.settings.val_temperature
    is_followed = _scores(options) and saved.following != "none" and "temperature" not in given
    return agent | ({"temperature": temperature} if is_followed and temperature is not None else {})


def _saved(options: argparse.Namespace) -> SavedSettings | None:
    return getattr(options, "saved", None)


def _first_env(options: argparse.Namespace) -> str:
    """A server has several."""
    return str(options.env if hasattr(options, "env") else next(iter(options.envs), ""))


def _scores(options: argparse.Namespace) -> bool:
    return hasattr(options, "report")  # which only `eval` has
