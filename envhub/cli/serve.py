"""Serve environments over OpenEnv's protocol, a model that records episodes, and rollouts.

The routes are on the page /docs. Beyond loopback, clients must send the token in ENVHUB_TOKEN.
With --phone it serves the simulated phone over MobileWorld's API instead.
"""

import argparse
import os
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from envhub import registry
from envhub.agents import EpisodeStore, ModelPlayer, RolloutEngine
from envhub.agents.sampling.event_loops import SharedSampler
from envhub.cli import options as shared
from envhub.cli.as_trained import as_trained, find_saved, tell_saved
from envhub.cli.players import make_player, workflow_maker
from envhub.components import maker_of
from envhub.errors import ConfigError, check_count
from envhub.integrations.server.app import listen, make_app, server_of, url_of
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.episodes import rollout_routes, store_routes
from envhub.integrations.server.guard import is_loopback
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.phone import phone_app
from envhub.registry import hub

_STORE = "runs/serve/episodes.sqlite"
_MIN_TOKEN_CHARS = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("envs", nargs="*", metavar="ENV", help="default: all of the hub's")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="0 for any free one (default: 8000)")
    parser.add_argument(
        "--phone",
        action="store_true",
        help="serve envhub/Mobile-v0, with the arguments in --set, over MobileWorld's HTTP API",
    )
    parser.add_argument(
        "--store",
        metavar="FILE",
        help=f"the episode store to read and add to (default with a player: {_STORE})",
    )
    group = parser.add_argument_group("environment")
    shared.add_isolation_arguments(group)
    shared.add_setting_arguments(group)
    shared.add_player_arguments(parser, serves=True)
    group = parser.add_argument_group("limits")
    for limit in fields(Limits):
        flag = f"--{limit.name.replace('_', '-')}"
        kind = type(limit.default)
        group.add_argument(
            flag, type=kind, default=limit.default, metavar="N", help="default: %(default)s"
        )
    group.add_argument("--timeout", type=float, metavar="SECONDS", help="per attempt at a rollout")


def run(options: argparse.Namespace) -> None:
    limits = Limits(**{limit.name: getattr(options, limit.name) for limit in fields(Limits)})
    engine = RolloutEngine(timeout=options.timeout)
    token = _token(options.host)
    check_count("--port", options.port, 0, 65535)
    if options.phone:
        _serve_phone(options, limits, token)
        return
    if not options.envs and shared.env_kwargs(options).keys() - {"max_episode_steps"}:
        raise ConfigError("--set and --data-dir are for the environments that you name")
    options = as_trained(options, find_saved(options, options.model))
    ids = options.envs or [env.id for env in hub.HUB]
    envs = ServedEnvs(ids, partial(shared.open_pool, options))
    with ExitStack() as stack:
        listening = stack.enter_context(listen(options.host, options.port))
        stack.callback(envs.close)
        if options.envs:
            envs.check()
        usual = {("multi-agent" if registry.is_game(env) else "multi-turn",): 0 for env in ids}
        makers = {w[0]: workflow_maker(options, w) for w in options.workflow or usual}
        if saved := shared.saved_workflow(options):
            makers = {"as-trained": maker_of(saved)} | makers
        tell_saved(options)
        if len(makers) < len(options.workflow or ()):
            raise ConfigError("a request names its workflow, so each --workflow can be given once")
        player = make_player(options)
        if isinstance(player, ModelPlayer):  # or sampling would hold up every other request
            player = replace(player, sampler=SharedSampler(player.sampler))
        routers = []
        chats = None
        if player or options.store:
            path = Path(options.store or _STORE)
            store = stack.enter_context(EpisodeStore(path, create=bool(player)))
            if isinstance(player, ModelPlayer):
                chats = Chats(player, options.model, store, limits)
            routers.append(store_routes(store, chats))
        if player:
            workflows = {name: partial(make, player=player) for name, make in makers.items()}
            routers.append(rollout_routes(envs, workflows, engine, store, limits))
        url = url_of(listening)
        print(f"Serving on {url}. The routes are on {url}/docs", flush=True)
        server_of(make_app(routers, limits, token, envs, chats), limits).run([listening])


def _serve_phone(options: argparse.Namespace, limits: Limits, token: str | None) -> None:
    if options.envs or options.store or options.player or options.model or options.workflow:
        raise ConfigError("--phone serves only the phone: name no environment, player or store")
    app = phone_app(shared.env_kwargs(options), limits, token)
    with listen(options.host, options.port) as listening:
        url = url_of(listening)
        print(f"Serving on {url}. The routes are on {url}/docs", flush=True)
        server_of(app, limits).run([listening])


def _token(host: str) -> str | None:
    token = os.environ.get("ENVHUB_TOKEN", "").strip()
    if not token and not is_loopback(host):
        raise ConfigError(f"other machines can reach {host!r}: set ENVHUB_TOKEN to a secret first")
    if token and not (len(token) >= _MIN_TOKEN_CHARS and token.isascii() and token.isprintable()):
        raise ConfigError(f"ENVHUB_TOKEN must be at least {_MIN_TOKEN_CHARS} ASCII characters")
    return token or None
