"""Rollouts, and so training, for any agent that can call an OpenAI-compatible URL."""

import inspect
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from envhub.agents import EnvPool, Player
from envhub.agents.hosted.workflow import HostedEpisode, HostingWorkflow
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
            may be async, or start another program.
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
        if not any(tool.final for tool in self.envs.traits.tools):
            raise ConfigError(
                f"EndpointWorkflow hands in an answer, and {self.envs.env} takes none"
            )
        try:
            inspect.signature(self.function).bind("", "")
        except TypeError as error:
            raise ConfigError(f"the function must take a base URL and a task: {error}") from None

    async def _run(self, hosted: HostedEpisode) -> str | None:
        name = secrets.token_hex(16)  # which no other program on this machine can guess
        _chats[name] = Chat(hosted.conversation, hosted.transcript, hosted.player.agent)
        try:
            with _starting:
                url = f"{_server_url(os.getpid())}/chats/{name}/v1"
            answer = self.function(url, hosted.env.session.info["instruction"])
            answer = await answer if inspect.isawaitable(answer) else answer
        except (EnvHubError, KeyboardInterrupt):
            raise
        except (Exception, SystemExit) as error:
            if hosted.too_long:
                raise hosted.too_long from error
            if hosted.transcript.was_cut:  # many frameworks raise when a reply is cut off
                return None
            raise blame("the agent", error) from error
        finally:
            del _chats[name]
        return None if answer is None or hosted.transcript.was_cut else str(answer)


@cache
def _server_url(process: int) -> str:
    """Start the server. `process` is only a key for the cache, so that a fork starts its own."""
    limits = Limits(max_requests=1 << 20)
    listening = listen("127.0.0.1", 0)
    routes = completion_routes(_find, max_reply_tokens=None)
    server = server_of(make_app([routes], limits), limits)
    threading.Thread(target=server.run, args=[[listening]], name="endpoint", daemon=True).start()
    return url_of(listening)


def _find(name: str) -> Chat:
    if not (chat := _chats.get(name)):
        raise RequestError(409, "The episode is over.", "episode_over")
    return chat
