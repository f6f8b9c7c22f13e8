"""Environments over OpenEnv's protocol: one on each WebSocket."""

import asyncio
import json
import secrets
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from envhub.agents import Session, Task
from envhub.contract import Split
from envhub.errors import ConfigError, EnvHubError, Unreadable
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.responses import RequestError, one_line_errors

_MAX_TASKS_PER_PAGE = 10_000


class Reset(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    seed: int | None = Field(None, ge=0, lt=2**63)
    task: str | None = Field(None, max_length=1_000)
    split: Split = "train"
    episode_id: str | None = Field(None, max_length=255)


class ActionMessage(BaseModel):
    model_config = ConfigDict(title="Action", extra="forbid", strict=True)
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
    metadata: dict[str, Any] = Field({}, description="With ?info=true, the info's own keys.")


class StateMessage(BaseModel):
    model_config = ConfigDict(title="State")
    episode_id: str | None = None
    step_count: int = 0


class _ProtocolError(Exception):
    """An error to send to the client. Its arguments are one of OpenEnv's codes, and a message."""

    @property
    def reply(self) -> dict[str, Any]:
        return {"type": "error", "data": {"code": self.args[0], "message": self.args[1][:1000]}}


class _EnvSocket:
    """One client's environment, which answers its messages.

    The environment's own keys of `info` are sent only on request: they may give an answer away,
    and some clients show a model the whole observation.
    """

    def __init__(self, envs: ServedEnvs, name: str, sends_info: bool) -> None:
        self._sends_info = sends_info
        self._envs = envs
        self._name = name
        self._state = StateMessage()
        self._session: Session | None = None
        self._resources = AsyncExitStack()

    async def answer(self, command: object, data: Any) -> dict[str, Any]:
        try:
            if command == "reset":
                return await self._reset(Reset.model_validate(data))
            if command == "step":
                return await self._step(ActionMessage.model_validate(data).action)
        except ValidationError as error:
            raise _ProtocolError("VALIDATION_ERROR", one_line_errors(error.errors())) from error
        except (EnvHubError, RequestError) as error:
            await self.release()
            is_invalid = command == "reset" and isinstance(error, ConfigError)
            code = "VALIDATION_ERROR" if is_invalid else "EXECUTION_ERROR"
            raise _ProtocolError(code, str(error)) from error
        if command != "state":
            unknown = f"type is reset, step, state or close, not {command!r:.50}"
            raise _ProtocolError("UNKNOWN_TYPE", unknown)
        return {"type": "state", "data": self._state.model_dump()}

    async def release(self) -> None:
        """End the episode, and give its environment back to the pool."""
        self._session = None
        await self._resources.aclose()

    async def _reset(self, reset: Reset) -> dict[str, Any]:
        await self.release()
        pool = await self._envs.pool(self._name, reset.split)
        if not pool.has_vacancy:
            advice = "play fewer episodes at once, or raise the server's --max-workers"
            full = f"all workers of {self._name} are in use: {advice}"
            raise _ProtocolError("CAPACITY_REACHED", full)
        task_id = pool.find_task(reset.task).id if reset.task else ""
        seed = secrets.randbits(31) if reset.seed is None else reset.seed
        if task_id and pool.task_ids is None:
            seed = int(task_id)
        task = Task(pool.name, task_id, seed)
        self._session = await self._resources.enter_async_context(pool.session(task))
        self._state = StateMessage(episode_id=reset.episode_id or secrets.token_hex(8))
        return self._observation(self._session, None, False, False)

    async def _step(self, action: str) -> dict[str, Any]:
        session = self._session
        if not session:
            raise _ProtocolError("SESSION_ERROR", "no episode is under way: send a reset")
        reward, terminated, truncated = await session.step(action)
        self._state.step_count += 1
        reply = self._observation(session, reward, terminated, truncated)
        if terminated or truncated:
            await self.release()
        return reply

    def _observation(
        self, session: Session, reward: float | None, terminated: bool, truncated: bool
    ) -> dict[str, Any]:
        fields = {"task_type": session.task_type, "terminated": terminated, "truncated": truncated}
        observation = {"text": session.observation, **session.info, **fields}
        if self._sends_info:
            observation["metadata"] = session.take_info()
        if session.image:
            observation["image"] = session.image.data_url
        if failure := session.failure:  # its traceback shows the server's code, and stays here
            observation |= {"score": 0.0, "success": False, "error": str(failure)}
            if isinstance(failure, Unreadable):
                observation["unreadable"] = str(failure)
        data = {"observation": observation, "reward": reward, "done": terminated or truncated}
        return {"type": "observation", "data": data}


def env_routes(envs: ServedEnvs, limits: Limits) -> APIRouter:
    """OpenEnv's routes, to mount at `/envs/{env}`, and at the root for the first environment."""
    router = APIRouter(tags=["environments"])
    sockets = set[WebSocket]()

    @router.websocket("/ws")
    async def play(socket: WebSocket, env: str | None = None, info: bool = False) -> None:
        await socket.accept()
        sockets.add(socket)
        with suppress(WebSocketDisconnect):
            try:
                if len(sockets) > limits.max_sessions:
                    full = f"{limits.max_sessions} sessions are open"
                    raise _ProtocolError("CAPACITY_REACHED", full)
                connection = _EnvSocket(envs, envs.name(env), info)
                await _converse(socket, connection, limits.idle_seconds)
            except RequestError as error:
                reply = _ProtocolError("FACTORY_ERROR", str(error)).reply
                await socket.send_text(json.dumps(reply))
            except _ProtocolError as failure:
                await socket.send_text(json.dumps(failure.reply))
            finally:
                sockets.discard(socket)
            with suppress(RuntimeError):  # the client was faster
                await socket.close()

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "healthy"}

    @router.get("/schema")
    async def schema() -> dict[str, Any]:
        return {
            "action": ActionMessage.model_json_schema(),
            "observation": Observation.model_json_schema(),
            "state": StateMessage.model_json_schema(),
        }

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
            "tools": [asdict(tool) for tool in pool.traits.tools],
            "returns_results": pool.traits.returns_results,
            "needs_action_list": pool.traits.needs_action_list,
            "keeps_own_time": pool.traits.keeps_own_time,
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
                expired = f"the session expired after {idle_seconds:g} s idle"
                raise _ProtocolError("SESSION_ERROR", expired) from None
            if frame["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            try:
                message = _parse(frame.get("text") or frame.get("bytes") or "")
                if message.get("type") == "close":
                    return
                reply = await connection.answer(message.get("type"), message.get("data") or {})
            except _ProtocolError as failure:
                reply = failure.reply
            await socket.send_text(json.dumps(reply))
    finally:
        await connection.release()


def _parse(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        message = json.loads(text)
        if isinstance(message, dict):
            return message
    raise _ProtocolError("INVALID_JSON", 'a message is a JSON object, such as {"type": "reset"}')
