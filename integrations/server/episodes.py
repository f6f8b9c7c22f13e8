"""Routes that play episodes, and read stored ones."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, Field

from envhub.agents import EnvPool, EnvWorkflow, RolloutEngine, summarise
from envhub.agents.records.episodes import Episode, moves_among
from envhub.agents.storage.store import EpisodeStore, StoreEntry
from envhub.contract import Split
from envhub.errors import EnvHubError
from envhub.integrations.exports.flat import to_line
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import AsciiJSONResponse, RequestError
from envhub.integrations.server.stored_chats import Verdict, find_entry, set_reward

Workflows = Mapping[str, Callable[[EnvPool], EnvWorkflow]]
_SqlInt = Annotated[int, Query(ge=0, lt=2**63)]
_OUTCOME = ("termination", "score", "success", "failed", "faulted", "error")


class RolloutRequest(BaseModel):
    """A request for rollouts. `env` and `workflow` default to the first that the server lists."""

    model_config = ConfigDict(extra="forbid")
    env: str | None = None
    workflow: str | None = None
    split: Split = "train"
    tasks: Annotated[int, Field(ge=1)] | Annotated[list[str], Field(min_length=1)] = Field(
        1, description="How many, or their ids."
    )
    group_size: int = Field(1, ge=1)
    seed: int = Field(0, ge=0, lt=2**63)


def rollout_routes(
    envs: ServedEnvs,
    workflows: Workflows,
    engine: RolloutEngine,
    store: EpisodeStore,
    limits: Limits,
) -> APIRouter:
    """The routes that play episodes on request, and store them."""
    router = APIRouter(tags=["episodes"])
    playing = 0

    @router.get("/workflows")
    async def names() -> list[str]:
        return [*workflows]

    @router.post("/rollouts")
    async def play(body: RolloutRequest) -> Response:
        """Play tasks in parallel and store the episodes. The answer comes when all have ended."""
        nonlocal playing
        name = body.workflow or next(iter(workflows))
        limit = limits.max_episodes
        if name not in workflows:
            raise RequestError(404, f"the workflows are {', '.join(workflows)}", "not_found")
        pool = await envs.pool(body.env, body.split)
        wanted = body.tasks
        count = body.group_size * (wanted if isinstance(wanted, int) else len(wanted))
        if count + playing > limit:
            status = 400 if count > limit else 429
            raise RequestError(status, f"{limit} episodes may be played at once")
        if isinstance(wanted, int):
            tasks = pool.sample_tasks(wanted, body.seed)
        else:
            tasks = [pool.find_task(task, body.seed) for task in wanted]
        playing += count
        writer = ThreadPoolExecutor(1, "store")
        added = dict[int, Future[list[int]]]()
        phase = "eval" if body.split in ("val", "test") else "rollout"  # datasets leave eval out

        def keep(episode: Episode) -> None:
            added[id(episode)] = writer.submit(store.add, [episode], phase=phase)

        try:
            groups = await engine.run_async(
                workflows[name](pool),
                tasks,
                group_size=body.group_size,
                seed=body.seed,
                on_episode=keep,
            )
        finally:
            playing -= count
            # Shielded, so that a server that stops still waits for the finished episodes.
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, writer.shutdown))
        ids = {key: future.result()[0] for key, future in added.items()}
        episodes = [episode for group in groups for episode in group.episodes]
        summary = None
        with suppress(EnvHubError):  # no episode finished, and each has its error
            summary = asdict(summarise(episodes))
        listed = [_brief(StoreEntry(ids[id(episode)], phase, 0, episode)) for episode in episodes]
        return AsciiJSONResponse({"summary": summary, "episodes": listed})

    return router


def store_routes(store: EpisodeStore, chats: Chats | None = None) -> APIRouter:
    """The routes that list, read and reward stored episodes."""
    router = APIRouter(tags=["episodes"])

    @router.get("/episodes")
    async def some(
        phase: str | None = None,
        iteration: _SqlInt | None = None,
        task: str | None = None,
        after: _SqlInt = 0,
        limit: Annotated[int, Query(ge=1, le=1_000)] = 100,
    ) -> Response:
        """List episodes, the oldest first. For the next page, pass the last id as `after`."""
        found = store.entries(phase=phase, iteration=iteration, task=task, after=after, limit=limit)
        return AsciiJSONResponse(await asyncio.to_thread(lambda: [_brief(e) for e in found]))

    @router.get("/episodes/{number}")
    def one(number: int) -> Response:
        """An episode as a line of `envhub export`, without its traceback and settings."""
        entry = find_entry(store, number)
        return AsciiJSONResponse(to_line(entry) | {"traceback": "", "settings": ""})

    @router.post("/episodes/{number}/reward")
    async def reward(number: int, verdict: Verdict) -> dict[str, int]:
        """Set the reward of a recorded episode."""
        if chats:
            return await chats.reward_by_id(number, verdict)
        return await asyncio.to_thread(set_reward, store, number, verdict)

    return router


def _brief(entry: StoreEntry) -> dict[str, Any]:
    episode = entry.episode
    outcome = {name: getattr(episode, name) for name in _OUTCOME}
    place = {"id": entry.id, "phase": entry.phase, "iteration": entry.iteration}
    turns = len(moves_among(episode.own_turns))  # as in a summary
    return place | {"env": episode.task.env, "task": episode.task.id, "turns": turns} | outcome
