"""A Gymnasium client for any server of OpenEnv's protocol, `envhub serve` among them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym

from envhub.actions import ActionSchema
from envhub.contract import INFO_KEYS, SPLITS, Split
from envhub.envs.remote.server import EnvServerClient, RemoteTasks
from envhub.errors import (
    ConfigError,
    EnvTimeout,
    Failure,
    Fault,
    check_choice,
    check_range,
    describe,
)
from envhub.extras import require_extra
from envhub.spaces import TextSpace
from envhub.tools.calls import BadCall, load_json, read_calls
from envhub.tools.schema import ToolSchema


class RemoteEnv(gym.Env[str, str]):
    """An episode runs on the server. A lost or failing server raises `Fault`.

    Args:
        url: Such as `http://127.0.0.1:8000`, or with `/envs/WebShop-v0` one of several.
        split: Which tasks to offer, on a server of ours.
        token: The server's secret. By default none is sent.
        token_env: In place of `token`, the variable that holds it, such as `ENVHUB_TOKEN`.
        observation_field: The field to show of another server's observations. By default their
            only field, or else all as JSON.
        timeout: Seconds to wait for an answer.
    """

    def __init__(
        self,
        url: str,
        *,
        split: Split = "train",
        token: str | None = None,
        token_env: str | None = None,
        observation_field: str | None = None,
        timeout: float = 60.0,
        render_mode: None = None,
    ) -> None:
        check_choice("render_mode", render_mode, (None,))
        require_extra("serve", "A remote environment")
        check_choice("split", split, SPLITS)
        check_range("timeout", timeout, 1e-3)
        self.observation_space = self.action_space = TextSpace()
        self._server = EnvServerClient(url, token, token_env, timeout)
        self._field = observation_field
        self._socket: Any = None
        self._action: ToolSchema | None = None
        self.split = split
        traits = self._server.get("traits", split=split)
        if isinstance(traits, dict) and "returns_results" in traits:
            self.guide = traits["guide"]
            self.returns_results = traits["returns_results"]
            self.needs_action_list = traits.get("needs_action_list", True)
            self.tools = [
                (ToolSchema if "parameters" in t else ActionSchema)(**t) for t in traits["tools"]
            ]
            if traits["tasks"] is not None:
                self.tasks = RemoteTasks(self._server, split, traits["tasks"])
        else:
            self._describe_other()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """`options` go to the server's reset."""
        super().reset(seed=seed)
        data = {"seed": int(self.np_random.integers(2**31)) if seed is None else seed}
        message = data | ({} if self._action else {"split": self.split}) | (options or {})
        try:
            was_open = self._socket is not None
            reply = self._ask("reset", message)
        except Fault as fault:
            if not was_open or isinstance(fault, EnvTimeout):
                raise
            reply = self._ask("reset", message)  # it may have expired since the last episode
        if "observation" not in reply:
            raise ConfigError(f"{self._server.name} refused the reset: {reply.get('message')}")
        return self._read(reply)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not isinstance(action, str):
            raise TypeError(f"an action is a str, not {type(action).__name__}")
        if self._socket is None:
            raise ConfigError("call reset() first")
        try:
            reply = self._ask("step", self._fields(action))
        except BadCall as error:
            reply = {"message": str(error)}
        if "observation" not in reply:  # the action does not fit the server's schema
            problems = [f"{e.get('loc')}: {e.get('msg')}" for e in reply.get("errors") or ()]
            text = " ".join([f"Error: {reply.get('message')}", *problems])
            return text, 0.0, False, False, self._info | {"valid": False}
        (text, info) = self._read(reply)
        done = bool(reply.get("done"))
        if not self._action and "unreadable" not in info and "error" in reply["observation"]:
            raise Failure(reply["observation"]["error"])
        truncated = not self._action and reply["observation"]["truncated"]
        terminated = done if self._action else reply["observation"]["terminated"]
        return text, float(reply.get("reward") or 0.0), terminated, truncated, info

    def close(self) -> None:
        socket = self._socket
        self._socket = None
        if socket is not None:
            with suppress(Exception):  # it may be the server that has gone
                socket.send('{"type": "close"}')
            socket.close()

    def _describe_other(self) -> None:
        schemas = self._server.get("schema")
        if not isinstance(schemas, dict) or "action" not in schemas:
            raise ConfigError(f"{self._server.name} is no OpenEnv server: it has no /schema")
        own = {n: p for n, p in schemas["action"].get("properties", {}).items() if n != "metadata"}
        schema = {"$defs": schemas["action"].get("$defs", {}), "properties": own}
        schema["required"] = schemas["action"].get("required", [])
        self._action = ToolSchema.of("act", schemas["action"].get("description", ""), schema, False)
        self.tools = [self._action]
        self.returns_results = True
        self.guide = str((self._server.get("metadata") or {}).get("description", ""))

    def _fields(self, action: str) -> Mapping[str, Any]:
        """For another server: a call of `act`, the fields as JSON, or the only field's text."""
        if not self._action:
            return {"action": action}
        with suppress(BadCall):
            if (calls := read_calls(action))[0].name == "act":
                return self._action.named(calls[0].arguments)
        given = load_json(action)
        known = self._action.parameters["properties"]
        is_fields = isinstance(given, dict) and (given.keys() <= known.keys() or len(known) != 1)
        return self._action.named(given if is_fields else action)

    def _read(self, reply: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        seen = dict(reply["observation"])
        if not self._action:
            self._info = {key: seen[key] for key in INFO_KEYS if key in seen} | {
                "actions": tuple(seen["actions"])
            }
            if not self._info["task_type"]:
                del self._info["task_type"]
            return seen["text"], dict(self._info)
        seen.pop("metadata", None)
        self._info = {"source": self._server.name, "valid": True}
        if self._field and self._field not in seen:
            raise ConfigError(f"the observation has no field {self._field!r}, only {[*seen]}")
        field = self._field or (next(iter(seen)) if len(seen) == 1 else None)
        shown = seen if field is None else seen[field]
        text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
        return text, dict(self._info)

    def _ask(self, kind: str, data: Mapping[str, Any]) -> dict[str, Any]:
        """The reply's data. A failure drops the connection, so no late reply mixes in."""
        from websockets.exceptions import WebSocketException

        server = self._server
        try:
            self._socket = self._socket or server.connect()
            self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(self._socket.recv(server.timeout))
            data = reply["data"]
            failed = reply["type"] == "error"
            if failed and data.get("code") != "VALIDATION_ERROR":
                raise Fault(f"{server.name} failed ({data.get('code')}): {data.get('message')}")
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                raise EnvTimeout(f"{server.name} took over {server.timeout:g} s") from error
            if isinstance(error, OSError | WebSocketException | ValueError | LookupError):
                raise Fault(f"lost {server.name}: {describe(error)}") from error
            raise
        return dict(data)
