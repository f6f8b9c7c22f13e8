"""Environments over OpenEnv's protocol: one on each WebSocket."""

import asyncio
import json
import secrets
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from envhub.agents.records.episodes import Task
from envhub.agents.runtime.session import Session
from envhub.contract import Split
from envhub.errors import ConfigError, EnvHubError, Unreadable
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.limits import Limits, Refusal

_MAX_TASKS_PER_PAGE = 10_000


class Reset(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    seed: int | None = Field(None, ge=0, lt=2**63)
    task: str | None = Field(None, max_length=1_000)
    split: Split = "train"
    episode_id: str | None = Field(None, max_length=255)


class ActionMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    action: str = Field(description="The action, as text.")
    metadata: dict[str, Any] = {}


class Observation(BaseModel):
    """The environment's observation in `text`, its info, and which kind of `done` it is."""

    text: str
    image: str | None = Field(None, description="A GUI's screenshot, as a data URL.")
    task: str
    source: str
    instruction: str
    actions: list[str]
    valid: bool
    score: float
    success: bool
    anchor: str
    task_type: str
    terminated: bool
    truncated: bool
    error: str | None = Field(None, description="Why the agent's own doing ended the episode.")
    unreadable: str | None = Field(None, description="The same, if it was an unreadable answer.")


class StateMessage(BaseModel):
    episode_id: str | None = None
    step_count: int = 0


class _Failed(Exception):
    """With one of OpenEnv's codes, and a message."""

    @property
    def reply(self) -> dict[str, Any]:
        return {"type": "error", "data": {"code": self.args[0], "message": self.args[1][:1000]}}


class _EnvSocket:
    def __init__(self, envs: ServedEnvs, name: str) -> None:
        self._envs = envs
        self._name = name
        self._state = StateMessage()
        self._session: Session | None = None
        self.holding = AsyncExitStack()

    async def answer(self, kind: object, data: Any) -> dict[str, Any]:
        try:
            if kind == "reset":
                return await self._reset(Reset.model_validate(data))
            if kind == "step":
                return await self._step(ActionMessage.model_validate(data).action)
        except ValidationError as error:
            raise _Failed("VALIDATION_ERROR", explain(error.errors())) from error
        except (EnvHubError, Refusal) as error:
            self._session = None
            await self.holding.aclose()
            code = "VALIDATION_ERROR" if isinstance(error, ConfigError) else "EXECUTION_ERROR"
            raise _Failed(code if kind == "reset" else "EXECUTION_ERROR", str(error)) from error
        if kind != "state":
            raise _Failed("UNKNOWN_TYPE", f"type is reset, step, state or close, not {kind!r:.50}")
        return {"type": "state", "data": self._state.model_dump()}

    async def _reset(self, asked: Reset) -> dict[str, Any]:
        self._session = None
        await self.holding.aclose()
        pool = await self._envs.pool(self._name, asked.split)
        if not pool.has_vacancy:
            raise _Failed("CAPACITY_REACHED", f"all workers of {self._name} are in use")
        task_id = pool.find_task(asked.task).id if asked.task else ""
        seed = secrets.randbits(31) if asked.seed is None else asked.seed
        if task_id and pool.task_ids is None:
            seed = int(task_id)
        task = Task(pool.name, task_id, seed)
        self._session = await self.holding.enter_async_context(pool.session(task))
        self._state = StateMessage(episode_id=asked.episode_id or secrets.token_hex(8))
        return self._observation(self._session, None, False, False)

    async def _step(self, action: str) -> dict[str, Any]:
        if not (session := self._session):
            raise _Failed("SESSION_ERROR", "no episode is under way: send a reset")
        reward, terminated, truncated = await session.step(action)
        self._state.step_count += 1
        reply = self._observation(session, reward, terminated, truncated)
        if terminated or truncated:
            self._session = None
            await self.holding.aclose()
        return reply

    @staticmethod
    def _observation(
        session: Session, reward: float | None, terminated: bool, truncated: bool
    ) -> dict[str, Any]:
        facts = {"task_type": session.task_type, "terminated": terminated, "truncated": truncated}
        seen = {"text": session.observation, **session.info, **facts}
        seen |= {"image": session.image.data_url} if session.image else {}
        if failure := session.failure:  # its traceback shows the server's code, and stays here
            seen |= {"score": 0.0, "success": False, "error": str(failure)}
            seen |= {"unreadable": str(failure)} if isinstance(failure, Unreadable) else {}
        data = {"observation": seen, "reward": reward, "done": terminated or truncated}
        return {"type": "observation", "data": data}


def explain(errors: Any) -> str:
    """Pydantic's errors in a line, without the input, which may be large."""
    return "; ".join(f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in errors[:5])


def env_routes(envs: ServedEnvs, limits: Limits) -> APIRouter:
    """To mount at `/envs/{env}`, and at the root for the first environment."""
    router = APIRouter(tags=["environments"])
    sockets = set[WebSocket]()

    @router.websocket("/ws")
    async def play(socket: WebSocket, env: str | None = None) -> None:
        await socket.accept()
        sockets.add(socket)
        try:
            with suppress(WebSocketDisconnect):
                try:
                    if len(sockets) > limits.max_sessions:
                        raise _Failed(
                            "CAPACITY_REACHED", f"{limits.max_sessions} sessions are open"
                        )
                    await _converse(socket, _EnvSocket(envs, envs.name(env)), limits.idle_seconds)
                except Refusal as refusal:
                    await socket.send_text(json.dumps(_Failed("FACTORY_ERROR", str(refusal)).reply))
                except _Failed as failure:
                    await socket.send_text(json.dumps(failure.reply))
                sockets.discard(socket)
                with suppress(RuntimeError):  # the client was faster
                    await socket.close()
        finally:
            sockets.discard(socket)

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "healthy"}

    @router.get("/schema")
    async def schema() -> dict[str, Any]:
        kinds: dict[str, Any] = {
            "action": ActionMessage,
            "observation": Observation,
            "state": StateMessage,
        }
        return {name: kind.model_json_schema() for name, kind in kinds.items()}

    @router.get("/metadata")
    async def metadata(env: str | None = None, split: Split = "train") -> dict[str, Any]:
        pool = await envs.pool(env, split)
        return {"name": envs.name(env), "description": pool.traits.guide}

    @router.get("/traits")
    async def traits(env: str | None = None, split: Split = "train") -> dict[str, Any]:
        """What the environment tells agents of itself, and how many tasks it lists."""
        pool = await envs.pool(env, split)
        return {
            "guide": pool.traits.guide,
            "tools": [*map(asdict, pool.traits.tools)],
            "returns_results": pool.traits.returns_results,
            "needs_action_list": pool.traits.needs_action_list,
            "tasks": None if pool.task_ids is None else len(pool),
        }

    @router.get("/tasks")
    async def tasks(
        env: str | None = None,
        split: Split = "train",
        start: Annotated[int, Query(ge=0)] = 0,
        count: Annotated[int, Query(ge=1, le=_MAX_TASKS_PER_PAGE)] = 100,
        find: Annotated[str | None, Query(description="Start at the task with this id.")] = None,
    ) -> dict[str, Any]:
        ids = (await envs.pool(env, split)).task_ids or ()
        if find is not None:
            start = ids.index(find) if find in ids else len(ids)
        return {"start": start, "tasks": [*ids[start : start + count]]}

    return router


async def _converse(socket: WebSocket, connection: _EnvSocket, idle_seconds: float) -> None:
    try:
        while True:
            try:
                async with asyncio.timeout(idle_seconds):
                    frame = await socket.receive()
            except TimeoutError:
                raise _Failed(
                    "SESSION_ERROR", f"it expired after {idle_seconds:g} s idle"
                ) from None
            if frame["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            try:
                message = _parse(frame.get("text") or frame.get("bytes") or "")
                if message.get("type") == "close":
                    return
                reply = await connection.answer(message.get("type"), message.get("data") or {})
            except _Failed as failure:
                reply = failure.reply
            await socket.send_text(json.dumps(reply))
    finally:
        await connection.holding.aclose()


def _parse(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(text), dict):
            return message
    raise _Failed("INVALID_JSON", 'a message is a JSON object, such as {"type": "reset"}')
