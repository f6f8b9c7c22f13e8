"""Flags that several subcommands share: which environment, which tasks, and who plays."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, get_args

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
from envhub.agents.pool import Isolation
from envhub.cli import parts
from envhub.contract import SPLITS, Split
from envhub.errors import ConfigError

SAMPLING_FLAGS = ("constrain", "temperature", "max_tokens", "max_prompt_tokens")
_AGENT_FLAGS = (
    "system_prompt",
    "turn_prompt",
    "reply_format",
    "memory",
    "history",
    "screenshots",
    "max_actions",
    *SAMPLING_FLAGS,
)


def add_env_arguments(parser: argparse.ArgumentParser, split: Split | None) -> None:
    parser.add_argument("env", help="an id from `envhub list`, or module:id for your own")
    group = parser.add_argument_group("environment")
    if split:
        group.add_argument(
            "--split",
            default=split,
            help=f"{', '.join(SPLITS)}, or a name of the environment's (default: %(default)s)",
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


def env_kwargs(options: argparse.Namespace) -> dict[str, Any]:
    kwargs = parts.read_settings("--set", options.set)
    flags = {"data_dir": options.data_dir, "max_episode_steps": options.max_steps}
    return kwargs | {name: value for name, value in flags.items() if value is not None}


def open_pool(options: argparse.Namespace, env: str, split: str) -> EnvPool:
    return EnvPool(
        env,
        env_kwargs(options),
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
        "--endpoint",
        metavar="URL",
        help="an OpenAI-compatible base URL; its key is read from OPENAI_API_KEY",
    )
    parts.add_argument(group, "workflow", "multi-turn, or for a game multi-agent", repeats=serves)
    parts.add_argument(group, "value", "rollouts")
    group = add_agent_arguments(parser)
    group.add_argument(
        "--constrain", action="store_true", default=None, help="sample admissible actions only"
    )
    group.add_argument("--temperature", type=float, help=f"default: {Agent.temperature}")
    group.add_argument("--max-tokens", type=int, metavar="N", help=f"default: {Agent.max_tokens}")
    group.add_argument("--max-prompt-tokens", type=int, metavar="N", help="default: the model's")
    return who


def add_agent_arguments(parser: argparse.ArgumentParser) -> Any:
    """Those that shape a prompt. Returns their group."""
    group = parser.add_argument_group("the agent")
    group.add_argument("--system-prompt", metavar="TEMPLATE")
    group.add_argument("--turn-prompt", metavar="TEMPLATE")
    parts.add_argument(group, "reply_format", "bare")
    parts.add_argument(group, "memory", "full")
    group.add_argument(
        "--history", type=int, metavar="N", help="earlier turns shown (default: all)"
    )
    group.add_argument("--screenshots", type=int, metavar="N", help="latest shown (default: 3)")
    group.add_argument("--max-actions", type=int, metavar="N", help="in one turn (default: 1)")
    return group


def agent_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `Agent` that flags gave."""
    given = {n: value for n in _AGENT_FLAGS if (value := getattr(options, n, None)) is not None}
    return given | {
        n: parts.choose(n, given[n])() for n in ("reply_format", "memory") if n in given
    }


def make_workflow(options: argparse.Namespace, envs: EnvPool, scores: bool) -> EnvWorkflow:
    """If it `scores`, a game is by default played against fixed opponents."""
    make = workflow_maker(
        options, options.workflow or ["multi-agent" if envs.traits.roles else "multi-turn"]
    )
    make(envs, RandomPlayer())  # so that a wrong setting is refused before a model loads
    workflow: EnvWorkflow = make(envs, make_player(options, demonstrates=not scores))
    return workflow.for_validation() if scores and not options.workflow else workflow


def workflow_maker(options: argparse.Namespace, words: Sequence[str]) -> Callable[..., Any]:
    value = {"value": parts.choose("value", options.value)()} if options.value else {}
    return parts.choose("workflow", words, **value)


def make_player(options: argparse.Namespace, demonstrates: bool = False) -> Player | None:
    """A script that `demonstrates` records the prompts that a model would have had."""
    given = agent_settings(options)
    if options.model is None:
        unused = [name for name in given if name in SAMPLING_FLAGS or not demonstrates]
        if unused := unused + ["endpoint"] * bool(options.endpoint):
            instead = ", not --player" * bool(options.player)
            raise ConfigError(f"--{unused[0].replace('_', '-')} needs --model{instead}")
        scripts: dict[str, Player] = {"expert": ExpertPlayer(), "random": RandomPlayer()}
        script = scripts.get(options.player)
        return Demonstrator(script, Agent(**given)) if script and demonstrates else script
    agent = Agent(**given)
    return ModelPlayer(_make_sampler(options.model, options.endpoint), agent)


def _make_sampler(model: str, endpoint: str | None) -> Sampler:
    if endpoint is not None:
        from envhub.integrations.openai import OpenAISampler

        return OpenAISampler(endpoint, model)
    from envhub.integrations.transformers import hardware, load_sampler

    hardware.prepare_process()
    return load_sampler(model)
