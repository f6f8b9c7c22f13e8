"""`serve`: from settings to a running server."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from annotated_types import Interval
from fastapi import FastAPI

from envhub import registry
from envhub.agents import EpisodeStore, ModelPlayer, RolloutEngine
from envhub.agents.sampling.event_loops import SharedSampler, run_to_end
from envhub.components import maker_of
from envhub.errors import ConfigError
from envhub.integrations.server.app import listen, make_app, server_of, url_of
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.episodes import rollout_routes, store_routes
from envhub.integrations.server.guard import is_loopback
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.phone import phone_app
from envhub.integrations.settings.checking import SettingError
from envhub.integrations.settings.groups import PlayerSettings, Seconds
from envhub.integrations.settings.player_setup import PlayerSetup, default_workflow_name
from envhub.integrations.settings.short_names import Component, as_words
from envhub.registry import hub

_STORE = "runs/serve/episodes.sqlite"
_MIN_TOKEN_CHARS = 16


class ServeSettings(PlayerSettings):
    """What is served, and where."""

    envs: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """The environments to serve. By default, all of the hub's."""
    workflow: list[Component] = []  # noqa: RUF012
    """The workflows that a request can name. By default multi-turn, or for a game multi-agent."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Interval(ge=0, le=65535)] = 8000
    """The port, or 0 for any free port."""
    phone: bool = False
    """Serve only envhub/Mobile-v0, over MobileWorld's HTTP API."""
    store: str | None = None
    """The store to read and add to. With a player, runs/serve/episodes.sqlite by default."""
    timeout: Seconds | None = None
    """The time limit for each attempt at a rollout."""
    limits: Limits = Limits()
    """How much work the server accepts."""

    def _check(self) -> None:
        super()._check()
        if self.phone and (self.envs or self.store or self.player or self.model or self.workflow):
            advice = "name no environment, player or store"
            raise SettingError(f"`phone` serves only the phone: {advice}")
        if not (self.phone or self.envs) and self.env_arguments().keys() - {"max_episode_steps"}:
            raise SettingError("`env_kwargs` and `data_dir` are for environments that you name")


def serve(envs: str | Sequence[str] | ServeSettings = (), **settings: Any) -> None:
    """Run the server of `envhub serve` until it is interrupted. It prints its address first.

    Args:
        envs: One or more ids of environments, or a `ServeSettings`. By default, all of the hub's.
        **settings: Any fields of `ServeSettings`, such as `model` and `port`.
    """
    chosen = ServeSettings.of_call(envs, "envs", settings)
    token = _token(chosen.host)
    with listen(chosen.host, chosen.port) as listening, ExitStack() as stack:
        if chosen.phone:
            app = phone_app(chosen.env_arguments(), chosen.limits, token)
        else:
            app = _make_app(chosen, token, stack)
        url = url_of(listening)
        print(f"Serving on {url}. The routes are on {url}/docs", flush=True)
        run_to_end(_run(server_of(app, chosen.limits), listening))


async def _run(server: uvicorn.Server, listening: socket.socket) -> None:
    """Serve. When this is cancelled, as in a notebook, the server still finishes its writing."""
    running = asyncio.create_task(server.serve([listening]))
    try:
        await asyncio.shield(running)
    finally:
        server.should_exit = True
        await running


def _make_app(settings: ServeSettings, token: str | None, stack: ExitStack) -> FastAPI:
    """The application. `stack` closes its environments and its store."""
    first_env = settings.envs[0] if settings.envs else ""
    setup = PlayerSetup(settings, settings.find_saved(settings.model), first_env)
    ids = settings.envs or [env.id for env in hub.HUB]
    envs = ServedEnvs(ids, lambda env, split: setup.open_pool(split, env))
    stack.callback(envs.close)
    if settings.envs:
        envs.check()
    makers = _workflow_makers(setup, ids)
    setup.announce_saved()
    player = setup.make_player()
    if isinstance(player, ModelPlayer):  # or sampling would hold up every other request
        player = replace(player, sampler=SharedSampler(player.sampler))
    routers = []
    chats = None
    if player or settings.store:
        store = EpisodeStore(Path(settings.store or _STORE), create=bool(player))
        stack.enter_context(store)
        if isinstance(player, ModelPlayer):
            chats = Chats(player, str(settings.model), store, settings.limits)
        routers.append(store_routes(store, chats))
    if player:
        workflows = {name: partial(make, player=player) for name, make in makers.items()}
        engine = RolloutEngine(timeout=settings.timeout)
        routers.append(rollout_routes(envs, workflows, engine, store, settings.limits))
    return make_app(routers, settings.limits, token, envs, chats)


def _workflow_makers(setup: PlayerSetup, ids: Sequence[str]) -> dict[str, Callable[..., Any]]:
    """What makes each workflow, by the name that a request gives. The first is the default."""
    chosen = setup.settings.workflow
    workflows = chosen or [default_workflow_name(registry.is_game(env)) for env in ids]
    makers = {as_words(w)[0]: setup.settings.workflow_maker(w) for w in workflows}
    if len(makers) < len(chosen):
        raise SettingError("a request names its workflow, so each `workflow` can be given once")
    if saved := setup.saved_workflow():
        return {"as-trained": maker_of(saved)} | makers
    return makers


def _token(host: str) -> str | None:
    token = os.environ.get("ENVHUB_TOKEN", "").strip()
    if not token and not is_loopback(host):
        raise ConfigError(f"other machines can reach {host!r}: set ENVHUB_TOKEN to a secret first")
    if token and not (len(token) >= _MIN_TOKEN_CHARS and token.isascii() and token.isprintable()):
        raise ConfigError(f"ENVHUB_TOKEN must be at least {_MIN_TOKEN_CHARS} ASCII characters")
    return token or None
