"""From the flags to a player, and the workflow that it plays in."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from envhub.agents import (
    Agent,
    Demonstrator,
    EnvPool,
    EnvWorkflow,
    ExpertLabeller,
    ExpertPlayer,
    ModelPlayer,
    Player,
    RandomPlayer,
    Sampler,
)
from envhub.cli import parts
from envhub.cli.options import SAMPLING_FLAGS, agent_settings, saved_workflow
from envhub.components import maker_of
from envhub.errors import ConfigError


def make_workflow(options: argparse.Namespace, envs: EnvPool, scores: bool) -> EnvWorkflow:
    """If it `scores`, a game is by default played against fixed opponents."""
    usual = ["multi-agent" if envs.traits.roles else "multi-turn"]
    saved = saved_workflow(options)
    make = maker_of(saved) if saved else workflow_maker(options, options.workflow or usual)
    make(envs, RandomPlayer())  # so that a wrong setting is refused before a model loads
    player = make_player(options, demonstrates=not scores)
    workflow: EnvWorkflow = make(envs, player if scores else _labelled(options, player))
    return workflow.for_validation() if scores and not options.workflow else workflow


def workflow_maker(options: argparse.Namespace, words: Sequence[str]) -> Callable[..., Any]:
    value = {"value": parts.choose("value", options.value)()} if options.value else {}
    return parts.choose("workflow", words, **value)


def make_player(options: argparse.Namespace, demonstrates: bool = False) -> Player | None:
    """A script that `demonstrates` records the prompts that a model would have had."""
    given = agent_settings(options)
    if options.api_key_env is not None and options.endpoint is None:
        raise ConfigError("--api-key-env needs --endpoint")
    if options.model is None:
        named = [name for name, value in given.items() if value is not False]
        unused = [name for name in named if name in SAMPLING_FLAGS or not demonstrates]
        if unused := unused + ["endpoint"] * bool(options.endpoint):
            instead = ", not --player" * bool(options.player)
            raise ConfigError(f"--{unused[0].replace('_', '-')} needs --model{instead}")
        scripts: dict[str, Player] = {"expert": ExpertPlayer(), "random": RandomPlayer()}
        script = scripts.get(options.player)
        return Demonstrator(script, Agent(**given)) if script and demonstrates else script
    agent = Agent(**given)
    return ModelPlayer(_make_sampler(options), agent)


def _labelled(options: argparse.Namespace, player: Player | None) -> Player | None:
    """The player with the expert's labels, if the flags of `rollout` ask for them."""
    agent = Agent(**agent_settings(options))
    if options.noise:
        return ExpertLabeller(Demonstrator(RandomPlayer(), agent), agent, 1 - options.noise)
    if player and options.expert_labels:
        return ExpertLabeller(player, agent, options.expert_share or 0.0)
    return player


def _make_sampler(options: argparse.Namespace) -> Sampler:
    if options.endpoint is not None:
        from envhub.integrations.openai import OpenAISampler

        return OpenAISampler(
            options.endpoint,
            options.model,
            api_key_env=options.api_key_env,
            send_seed=bool(getattr(options, "seed", 0)),
        )
    from envhub.integrations.transformers import hardware, load_sampler

    hardware.prepare_process()
    return load_sampler(options.model)
