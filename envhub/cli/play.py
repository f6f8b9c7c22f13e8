"""Play one episode in the terminal. Type an action or its number, ? for a hint, Ctrl-D to stop."""

import argparse
import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envhub import registry
from envhub.actions import fill_slots, literal_parts
from envhub.agents import Agent, Demonstrator, EnvPool, EpisodeStore, Move, MultiTurn, Session, Turn
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.cli.options import (
    add_agent_arguments,
    add_env_arguments,
    agent_settings,
    env_kwargs,
    open_pool,
)
from envhub.errors import ConfigError
from envhub.io.files import staged
from envhub.io.terminal import printable
from envhub.registry import hub


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, split="train")
    parser.add_argument("--task", metavar="ID", help="by default, one that --seed picks")
    parser.add_argument("--output", metavar="FILE", help="a SQLite store to add the episode to")
    parser.add_argument(
        "--screen-file",
        type=Path,
        metavar="FILE",
        help="in a GUI, a PNG file that shows the screen",
    )
    add_agent_arguments(parser)
    group = parser.add_argument_group("a game of several agents")
    group.add_argument("--seat", metavar="ROLE", help="yours; by default, one that --seed picks")
    group.add_argument("--opponent", choices=("expert", "random"), help="default: expert, if any")


def run(options: argparse.Namespace) -> None:
    async def play() -> None:
        async with envs.session(task) as session:
            played = RolloutState(session)
            person = _Person(options.screen_file)
            settings = MultiTurn(envs, Demonstrator(person, agent)).settings_for(envs.name)
            try:
                await _play(played, person, agent)
            finally:
                if store is not None and played.turns:
                    episode = played.episode(secrets.randbits(63), settings=settings)
                    store.add([episode], phase="demonstration")

    agent = Agent(**agent_settings(options))
    with _open(options) as envs, _store(options.output) as store, contextlib.suppress(EOFError):
        if options.task is None:
            [task] = envs.sample_tasks(1, options.seed)
        else:
            task = envs.find_task(options.task, options.seed)
        # Not asyncio.run, whose handler would swallow Ctrl-C while input() waits.
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(play())


def _store(path: str | None) -> contextlib.AbstractContextManager[EpisodeStore | None]:
    return contextlib.nullcontext() if path is None else EpisodeStore(path, create=True)


def _open(options: argparse.Namespace) -> EnvPool:
    if not registry.is_game(options.env):
        if options.seat or options.opponent:
            raise ConfigError(
                f"--seat and --opponent are for games, and {options.env} has one agent"
            )
        return open_pool(options, options.env, options.split)
    kwargs = env_kwargs(options)
    table: Any = registry.make(options.env, kwargs)
    with table:
        usual = "expert" if hasattr(table.game.unwrapped, "expert_action") else "random"
    seat = {"seat": options.seat, "opponent": options.opponent or usual, "game_kwargs": kwargs}
    return open_pool(options, hub.SEAT, options.split, {"game": options.env, **seat})


@dataclass(frozen=True)
class _Person:
    """Whoever is at the terminal."""

    screenshot: Path | None

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        self.show(session)
        for number, action in _numbered(session.info["actions"]).items():
            print(printable(f"{number:>3}. {action}" if number != action else f"{action:>3}"))
        return Move(await _ask(session))

    def show(self, session: Session) -> None:
        if not session.info["valid"]:
            print("That action is not admissible.")
        print(printable(f"\n{session.observation}\n"))
        if self.screenshot and session.image:
            with staged(self.screenshot) as draft:
                draft.write_bytes(session.image.data)


async def _play(play: RolloutState, person: _Person, agent: Agent) -> None:
    session = play.session
    print(printable(f"Task {session.info['task']}, from {session.info['source']}\n{session.guide}"))
    print("Type an action or its number, ? for a hint, or Ctrl-D to stop.")
    await play.finish(Demonstrator(person, agent), 0)
    play.raise_any_fault()
    person.show(session)
    if play.cause:
        print(printable(str(play.cause)))
    outcome = "Out of turns" if play.termination == "turn_limit" else "Done"
    print(f"{'Success' if session.info['success'] else outcome}. Score: {play.score:.2f}")


def _numbered(actions: Sequence[str]) -> dict[str, str]:
    """Where actions are numbers themselves, a second numbering would mislead."""
    if any(action.isdecimal() for action in actions):
        return {action: action for action in actions}
    return {str(number): action for number, action in enumerate(actions, 1)}


async def _ask(session: Session) -> str:
    while (typed := input("> ").strip()) == "?":
        try:
            print(printable(f"The expert would play: {await session.expert_action()}"))
        except ConfigError as error:
            print(error)
    actions = session.info["actions"]
    numbered = _numbered(actions)
    if typed in actions or typed not in numbered:
        return typed
    pattern = numbered[typed]
    return fill_slots(pattern, input("text> ")) if len(literal_parts(pattern)) > 1 else pattern
