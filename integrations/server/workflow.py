"""Rollouts, and so training, for any agent that can call an OpenAI-compatible URL."""

import inspect
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from envhub.agents import EnvPool, Menu, Player
from envhub.agents.hosted.functions import EnvCalls, play_function, yields
from envhub.agents.hosted.workflow import HostedEpisode, HostingWorkflow, optional_arguments
from envhub.errors import ConfigError, EnvHubError, blame
from envhub.integrations.server.app import listen, make_app, server_of, url_of
from envhub.integrations.server.chats import Chat, completion_routes
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import RequestError

_chats: dict[str, Chat] = {}
_starting = threading.Lock()


@dataclass(frozen=True)
class EndpointWorkflow(HostingWorkflow):
    """A workflow that serves the player's model to your agent, at a loopback URL per episode.

    Args:
        function: Runs your agent, given that URL and the task in words, and returns its answer. It
            may be async, or start another program. In a conversation it yields each reply, and is
            sent the user's next message. It may also take either `attempt`, for the task's row and
            state, or `env`, for the environment's tools as `EnvCalls`.
        anchor: Maps a turn's messages to its state, for GiGPO. By default, their hash.
        max_turns: The limit on an episode's calls of the model.
    """

    envs: EnvPool
    player: Player
    function: Callable[..., Any]
    anchor: Callable[..., Any] | None = None
    max_turns: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        menu = Menu(self.envs.traits.tools)
        if not (menu.final or menu.has_user):
            raise ConfigError(
                f"EndpointWorkflow hands in an answer, and {self.envs.env} takes none"
            )
        if menu.has_user and not yields(self.function):
            raise ConfigError(
                f"{self.envs.env} is a conversation, so the function must yield each of its "
                "replies, as in `message = yield reply`"
            )
        if len(self._wanted) > 1:  # a call of `env` would wait for the thread that it blocks
            raise ConfigError("the function may take `attempt` or `env`, but not both")
        try:
            inspect.signature(self.function).bind("", "", **dict.fromkeys(self._wanted))
        except TypeError as error:
            raise ConfigError(f"the function must take a base URL and a task: {error}") from None

    @property
    def _wanted(self) -> list[str]:
        return optional_arguments(self.function, 2, "attempt", "env")

    async def _run(self, hosted: HostedEpisode) -> None:
        name = secrets.token_hex(16)  # which no other program on this machine can guess
        _chats[name] = Chat(hosted.conversation, hosted.transcript, hosted.player.agent)
        offered = hosted.offered | {"env": EnvCalls(hosted.env)}
        extras = {name: offered[name] for name in self._wanted}
        try:
            with _starting:
                url = f"{_server_url(os.getpid())}/chats/{name}/v1"
            task = hosted.env.session.info["instruction"]
            await play_function(partial(self.function, url, task, **extras), hosted)
        except EnvHubError:
            raise
        except (Exception, SystemExit) as error:
            if hosted.too_long:
                raise hosted.too_long from error
            if not hosted.transcript.was_cut:  # many frameworks raise when a reply is cut off
                raise blame("the agent", error) from error
        finally:
            del _chats[name]


@cache
def _server_url(process: int) -> str:
    """Start the server. `process` is only a key for the cache, so that a fork starts its own."""
    limits = Limits(max_requests=1 << 20)
    listening = listen("127.0.0.1", 0)
    routes = completion_routes(_find, max_reply_tokens=None)
    # A connection would outlive its episode's event loop, and its client would log an error.
    server = server_of(make_app([routes], limits), limits, keeps_alive=False)
    threading.Thread(target=server.run, args=[[listening]], name="endpoint", daemon=True).start()
    return url_of(listening)


def _find(name: str) -> Chat:
    if not (chat := _chats.get(name)):
        raise RequestError(409, "The episode is over.", "episode_over")
    return chat
