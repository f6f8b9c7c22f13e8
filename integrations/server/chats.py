"""The chat endpoint. An episode has a name in the base URL, and ends when it gets its reward."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace

import fastapi
from fastapi import APIRouter
from fastapi.responses import Response

from envhub.agents import Agent, Episode, ModelPlayer, Request
from envhub.agents.hosted.conversation import Conversation, ModelCall
from envhub.agents.hosted.transcript import Transcript
from envhub.agents.records.messages import digest
from envhub.agents.storage.store import EpisodeStore, StoreEntry
from envhub.errors import DataError
from envhub.integrations.server.apis.exchange import Pieces, read_request, respond
from envhub.integrations.server.apis.protocol import ApiRequest, History
from envhub.integrations.server.apis.routes import Name, Place, api_routes, model_routes
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import RequestError
from envhub.integrations.server.stored_chats import ChatRow, StoredChats, Verdict

_log = logging.getLogger(__name__)


@dataclass
class Chat:
    """An open episode. If it has a `row`, it is stored after each turn."""

    conversation: Conversation
    transcript: Transcript
    settings: Agent
    used_at: float = field(default_factory=time.monotonic)
    under_way: int = 0
    row: ChatRow | None = None
    history: History = field(default_factory=History)
    _latest: dict[str, ModelCall] = field(default_factory=dict)

    def request(self, body: ApiRequest, max_reply_tokens: int | None) -> Request:
        """What a client's request asks of this episode's sampler."""
        sampler = self.conversation.sampler
        return read_request(body, self.history, sampler, self.settings, max_reply_tokens)

    async def count_tokens(self, body: ApiRequest) -> int:
        """The length of the prompt that the request would give the model."""
        if not (count := getattr(self.conversation.sampler, "count_tokens", None)):
            raise RequestError(400, "counting tokens needs a local model")
        request = self.conversation.restore(self.request(body, None))
        return int(await asyncio.to_thread(count, request))

    async def pieces(self, agent: str, request: Request, is_retry: bool) -> Pieces:
        """Stream the agent's next reply. A retry gets the previous reply, and adds no turn."""
        latest = self._latest.get(agent)
        messages = self.conversation.restore(request).messages
        if is_retry and latest and digest(latest.messages) == digest(messages):
            await self.save()  # storing it may be what failed
            yield replace(latest.parts, calls=())
            yield latest
            return
        self.under_way += 1
        try:
            async with aclosing(self.conversation.stream(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, ModelCall):
                        self.transcript.add(agent, piece)
                        self._latest[agent] = piece
                        await self.save()
                    yield piece
        finally:
            self.under_way -= 1
            self.used_at = time.monotonic()

    async def save(self) -> None:
        if self.row:
            await self.row.save()

    def replay(self, episode: Episode) -> None:
        """Load the turns of a stored episode, to continue from there."""
        for trajectory in episode.trajectories:
            for turn in trajectory.turns:
                assert turn.chat is not None
                model_call = ModelCall(
                    turn.chat.prompt,
                    turn.chat.tools,
                    turn.chat.reply,
                    turn.finish_reason,
                    turn.tokens,
                    turn.chat.usage,
                    turn.well_formed,
                )
                self.conversation.remember(model_call)
                self.transcript.add(trajectory.agent, model_call)
                self._latest[trajectory.agent] = model_call


def completion_routes(
    find: Callable[[str], Chat],
    max_reply_tokens: int | None,
    reopen: Callable[[str, str, bool], Awaitable[None]] | None = None,
    alone: Callable[[], Chat] | None = None,
) -> APIRouter:
    """The routes of every chat API for named episodes, which `find` looks up.

    Args:
        reopen: Called first, with the episode's name, the agent's, and whether the request looks
            like that agent's first.
        alone: Makes the episode of a request that names none. Without it, those have no routes.
    """

    async def chat_of(place: Place, is_first_call: bool) -> Chat:
        if place.name is None:
            assert alone
            return alone()
        if reopen:
            await reopen(place.name, place.agent, is_first_call)
        return find(place.name)

    async def reply(place: Place, body: ApiRequest, http: fastapi.Request) -> Response:
        is_retry = http.headers.get("x-stainless-retry-count", "0") != "0"
        chat = await chat_of(place, not (body.shows_reply or is_retry))
        pieces = chat.pieces(place.agent, chat.request(body, max_reply_tokens), is_retry)
        chat.under_way += 1  # from now, though sampling starts in a task of its own
        try:
            return await respond(body, http, pieces, chat.history)
        finally:
            chat.under_way -= 1

    async def count(place: Place, body: ApiRequest) -> int:
        if body.shows_reply or not alone:  # only then may the episode's own tokens matter
            return await (await chat_of(place, False)).count_tokens(body)
        return await alone().count_tokens(body)

    return api_routes(reply, count, with_unnamed=alone is not None)


class Chats:
    """The episodes that clients have named. Each turn is stored before its answer is complete.

    So nothing depends on how the server ends. An idle episode, or one of an earlier server, is read
    from the store again when it goes on.
    """

    def __init__(
        self, player: ModelPlayer, model: str, store: EpisodeStore, limits: Limits
    ) -> None:
        self._player = player
        self._model = model
        self._limits = limits
        self._stored = StoredChats(store)
        self._open: dict[str, Chat] = {}
        self._rewarded: set[str] = set()

    def routes(self) -> APIRouter:
        router = completion_routes(
            self._find, self._limits.max_reply_tokens, self._reopen, lambda: self._new(None)
        )

        @router.post("/chats/{name}/reward")
        async def reward(name: Name, verdict: Verdict) -> dict[str, int]:
            """End the episode, or correct its reward. Returns its id in the store."""
            return await self._reward(name, verdict)

        router.include_router(model_routes(self._model))
        return router

    async def reward_by_id(self, number: int, verdict: Verdict) -> dict[str, int]:
        """Set a recorded episode's reward. If that is a chat, it ends."""
        if name := await self._stored.name_of(number):
            return await self._reward(name, verdict)
        return await self._stored.set_reward(number, verdict)

    async def expire(self) -> None:
        """Close idle episodes until this is cancelled, and then finish all writing."""
        try:
            while True:
                await asyncio.sleep(min(self._limits.idle_seconds / 4, 10))
                for name, chat in [*self._open.items()]:
                    if self._is_idle(name, chat):
                        await self._close_idle(name, chat)
        finally:
            self._stored.close(chat.row for chat in self._open.values() if chat.row)

    def _is_idle(self, name: str, chat: Chat) -> bool:
        is_unused = time.monotonic() - chat.used_at > self._limits.idle_seconds
        return is_unused and not chat.under_way and self._open.get(name) is chat

    async def _close_idle(self, name: str, chat: Chat) -> None:
        try:
            await chat.save()
        except DataError as error:
            _log.error("An idle episode stays in memory: %s", error)
            return
        if self._is_idle(name, chat):
            del self._open[name]

    def _new(self, name: str | None, entry: StoreEntry | None = None) -> Chat:
        chat = Chat(Conversation(self._player.sampler), Transcript(), self._player.agent)
        if entry:
            chat.replay(entry.episode)
        number = entry.id if entry else None
        chat.row = ChatRow(self._stored, name, chat.transcript, number, len(chat.transcript))
        return chat

    async def _reopen(self, name: str, agent: str, is_first_call: bool) -> None:
        """Open the stored episode `name` again, unless a new one takes over the name."""
        if name in self._open or name in self._rewarded:
            return
        entry = await self._stored.find(name)
        if entry is None or entry.episode.score is not None:
            return
        has_spoken = any(trajectory.agent == agent for trajectory in entry.episode.trajectories)
        if is_first_call and has_spoken and self._stored.is_inherited(entry):
            return
        chat = await asyncio.to_thread(self._new, name, entry)
        if name not in self._open and name not in self._rewarded:
            self._make_room(name)
            self._open[name] = chat

    def _make_room(self, name: str) -> None:
        for empty in [n for n, c in self._open.items() if not (c.under_way or len(c.transcript))]:
            del self._open[empty]  # its only request failed
        if name not in self._open and len(self._open) >= self._limits.max_chats:
            full = f"{self._limits.max_chats} episodes are open, which is the limit: reward some"
            raise RequestError(429, full, "rate_limit_exceeded")

    def _find(self, name: str) -> Chat:
        limit = self._limits.max_chat_turns
        if name in self._rewarded:
            raise RequestError(409, f"episode {name!r} has ended: use a new name", "episode_over")
        self._make_room(name)
        if name not in self._open:
            self._open[name] = self._new(name)
        chat = self._open[name]
        if len(chat.transcript) >= limit:
            raise RequestError(409, f"an episode may have at most {limit} turns", "episode_over")
        return chat

    async def _reward(self, name: str, verdict: Verdict) -> dict[str, int]:
        chat = self._open.get(name)
        if chat and chat.under_way:
            raise RequestError(409, f"a reply of {name!r} is still being sampled", "conflict")
        if not ((chat and len(chat.transcript)) or name in self._stored.ids):
            raise RequestError(404, f"no episode named {name!r} has had a turn", "not_found")
        self._rewarded.add(name)  # at once, so that no turn slips in while the store is written
        if chat:
            await chat.save()
            self._open.pop(name, None)
        return await self._stored.set_reward(self._stored.ids[name], verdict)
