"""The chat endpoint. An episode has a name in the base URL, and ends when it gets its reward."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Path
from fastapi.responses import Response
from pydantic import BaseModel, Field

from envhub.agents.agent import Agent
from envhub.agents.conversation import Conversation, Exchange
from envhub.agents.messages import digest
from envhub.agents.players import ModelPlayer
from envhub.agents.sampler import Request
from envhub.agents.store import EpisodeStore
from envhub.agents.transcript import Transcript, with_reward
from envhub.errors import DataError
from envhub.integrations.server.completions import ChatRequest, Pieces, respond
from envhub.integrations.server.limits import Limits, Refusal

Name = Annotated[str, Path(pattern=r"^[\w.:@-]{1,128}$")]

_REMEMBERED_NAMES = 100_000
_log = logging.getLogger(__name__)


class Verdict(BaseModel):
    """1 is success. Episodes with one `task` form a group; by default, those that start alike."""

    reward: float = Field(allow_inf_nan=False, strict=True, ge=-1e30, le=1e30)
    task: str | None = Field(None, min_length=1, max_length=1_000)


@dataclass
class Chat:
    """An episode under way."""

    conversation: Conversation
    transcript: Transcript
    settings: Agent
    used_at: float = field(default_factory=time.monotonic)
    under_way: int = 0
    _latest: dict[str, Exchange] = field(default_factory=dict)

    async def pieces(self, agent: str, request: Request, is_retry: bool) -> Pieces:
        """A client that lost its reply and asks again gets the same one, which is one turn."""
        latest, asked = self._latest.get(agent), self.conversation.restore(request).messages
        if is_retry and latest and digest(latest.messages) == digest(asked):
            assert latest.reply.parts is not None
            yield replace(latest.reply.parts, calls=())
            yield latest
            return
        self.under_way += 1
        try:
            async with aclosing(self.conversation.stream(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Exchange):
                        self.transcript.add(agent, piece)
                        self._latest[agent] = piece
                    yield piece
        finally:
            self.under_way, self.used_at = self.under_way - 1, time.monotonic()


def completion_routes(find: Callable[[str], Chat], max_reply_tokens: int | None) -> APIRouter:
    router = APIRouter(tags=["chat"])

    @router.post("/chats/{name}/agents/{agent}/v1/chat/completions")
    async def as_agent(
        name: Name, agent: Name, body: ChatRequest, http: fastapi.Request
    ) -> Response:
        """A turn of one of the episode's several agents."""
        chat, is_retry = find(name), http.headers.get("x-stainless-retry-count", "0") != "0"
        request = body.request(chat.settings, max_reply_tokens)
        chat.under_way += 1  # from now, though sampling starts in a task of its own
        try:
            return await respond(body, http, chat.pieces(agent, request, is_retry))
        finally:
            chat.under_way -= 1

    @router.post("/chats/{name}/v1/chat/completions")
    async def in_episode(name: Name, body: ChatRequest, http: fastapi.Request) -> Response:
        """A turn of the episode `name`, which its first request begins."""
        return await as_agent(name, "agent", body, http)

    return router


class Chats:
    """The open episodes. One that stays idle, or is open at shutdown, is stored with no reward."""

    def __init__(
        self, player: ModelPlayer, model: str, store: EpisodeStore, limits: Limits
    ) -> None:
        self._player, self._model, self._store, self._limits = player, model, store, limits
        self._open: dict[str, Chat] = {}
        self._stored: dict[str, int] = {}

    def routes(self) -> APIRouter:
        router = completion_routes(self._find, self._limits.max_reply_tokens)

        @router.post("/v1/chat/completions")
        async def alone(body: ChatRequest, http: fastapi.Request) -> Response:
            """Stored as an episode of one turn."""
            request = body.request(self._player.agent, self._limits.max_reply_tokens)
            return await respond(body, http, self._alone(request))

        @router.post("/chats/{name}/reward")
        async def reward(name: Name, verdict: Verdict) -> dict[str, int]:
            """End the episode and store it, or correct its reward. Returns its id in the store."""
            if (chat := self._open.get(name)) and chat.under_way:
                raise Refusal(409, f"a reply of {name!r} is still being sampled", "conflict")
            if chat:
                self._close(name)
            if name not in self._stored:
                raise Refusal(404, f"no episode named {name!r} has had a turn", "not_found")
            return set_reward(self._store, self._stored[name], verdict)

        @router.get("/v1/models")
        @router.get("/chats/{name}/v1/models", include_in_schema=False)
        @router.get("/chats/{name}/agents/{agent}/v1/models", include_in_schema=False)
        async def models() -> dict[str, Any]:
            model = {"id": self._model, "object": "model", "created": 0, "owned_by": "envhub"}
            return {"object": "list", "data": [model]}

        return router

    async def expire(self) -> None:
        """Runs until it is cancelled, and then stores all."""
        idle = self._limits.idle_seconds
        try:
            while True:
                await asyncio.sleep(min(idle / 4, 10))
                now = time.monotonic()
                self._put_away(lambda c, now=now: not c.under_way and now - c.used_at > idle)
        finally:
            self._put_away(lambda chat: True)

    def _put_away(self, is_due: Callable[..., bool]) -> None:
        try:
            for name in [name for name, chat in self._open.items() if is_due(chat)]:
                self._close(name)
        except DataError as error:
            _log.error("Idle episodes stay in memory: %s", error)

    def _new(self) -> Chat:
        return Chat(Conversation(self._player.sampler), Transcript(), self._player.agent)

    def _find(self, name: str) -> Chat:
        limits = self._limits
        if name in self._stored:
            raise Refusal(409, f"the episode {name!r} has ended: use a new name", "episode_over")
        for empty in [n for n, c in self._open.items() if not (c.under_way or len(c.transcript))]:
            del self._open[empty]  # its only request failed
        if name not in self._open and len(self._open) >= limits.max_chats:
            full = f"{limits.max_chats} episodes are open, which is the limit: reward some"
            raise Refusal(429, full, "rate_limit_exceeded")
        chat = self._open[name] = self._open.get(name) or self._new()
        if len(chat.transcript) >= limits.max_chat_turns:
            raise Refusal(409, f"an episode may have {limits.max_chat_turns} turns", "episode_over")
        return chat

    async def _alone(self, request: Request) -> Pieces:
        chat = self._new()
        async with aclosing(chat.pieces("agent", request, False)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Exchange):
                    self._keep(chat)
                yield piece

    def _keep(self, chat: Chat) -> int:
        return self._store.add([chat.transcript.episode("chat")], phase="recorded")[0]

    def _close(self, name: str) -> None:
        if len(self._open[name].transcript):
            self._stored[name] = self._keep(self._open[name])
        del self._open[name]
        if len(self._stored) > _REMEMBERED_NAMES:
            del self._stored[next(iter(self._stored))]


def set_reward(store: EpisodeStore, number: int, verdict: Verdict) -> dict[str, int]:
    if not (entry := store.get(number)):
        raise Refusal(404, f"no episode has the id {number}", "not_found")
    if entry.phase != "recorded":
        raise Refusal(409, f"episode {number} was scored by its environment", "conflict")
    store.replace(number, with_reward(entry.episode, verdict.reward, verdict.task))
    return {"id": number}
