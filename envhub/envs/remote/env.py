"""A Gymnasium client for any server of OpenEnv's protocol, `envhub serve` among them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal

import gymnasium as gym

from envhub.actions import ActionSchema
from envhub.contract import INFO_KEYS, Split
from envhub.envs.remote.client import EnvServerClient, RemoteTasks
from envhub.errors import ConfigError, EnvTimeout, Failure, Fault, describe
from envhub.extras import require_extra
from envhub.own_info import own_keys
from envhub.spaces import TextSpace
from envhub.tools.calls import BadCall, load_json, read_calls
from envhub.tools.conversations.speech import SPEECH
from envhub.tools.schema import ToolSchema
from envhub.validation import PositiveFloat, validated


class RemoteEnv(gym.Env[str, str]):
    """An environment whose episodes run on a server. A lost or failing server raises `Fault`.

    Args:
        url: Such as `http://127.0.0.1:8000`. Add `/envs/WebShop-v0` to choose among several.
        split: Which tasks to offer, on an EnvHub server.
        token: The server's secret. By default none is sent.
        token_env: In place of `token`, the variable that holds it, such as `ENVHUB_TOKEN`.
        observation_field: The field to show of another server's observations. By default their
            only field, or else all as JSON.
        timeout: Seconds to wait for an answer. If the served environment keeps its own time, a
            call may take longer, and this is how long the server may take to answer a ping.
    """

    @validated
    def __init__(
        self,
        url: str,
        *,
        split: Split = "train",
        token: str | None = None,
        token_env: str | None = None,
        observation_field: str | None = None,
        timeout: PositiveFloat = 60.0,
        render_mode: Literal[None] = None,
    ) -> None:
        require_extra("serve", "A remote environment")
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self._server = EnvServerClient(url, token, token_env, timeout)
        self._field = observation_field
        self._socket: Any = None
        self._foreign_action: ToolSchema | None = None  # set if the server is not EnvHub's
        self.split = split
        self.keeps_own_time = False
        traits = self._server.get("traits", split=split)
        if isinstance(traits, dict) and "returns_results" in traits:
            self.guide = traits["guide"]
            self.returns_results = traits["returns_results"]
            self.needs_action_list = traits.get("needs_action_list", True)
            self.keeps_own_time = traits.get("keeps_own_time", False)
            self.tools = [_read_schema(fields) for fields in traits["tools"]]
            if traits["tasks"] is not None:
                self.tasks = RemoteTasks(self._server, split, traits["tasks"])
        else:
            self._describe_foreign_server()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Start an episode on the server, which gets `options` too."""
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**31))
        split = {} if self._foreign_action else {"split": self.split}
        message = {"seed": seed, **split, **(options or {})}
        was_open = self._socket is not None
        try:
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
            reply = self._ask("step", self._action_fields(action))
        except BadCall as error:
            reply = {"message": str(error)}
        if "observation" not in reply:  # the action does not fit the server's schema
            problems = [f"{e.get('loc')}: {e.get('msg')}" for e in reply.get("errors") or ()]
            text = " ".join([f"Error: {reply.get('message')}", *problems])
            return text, 0.0, False, False, self._info | {"valid": False}
        text, info = self._read(reply)
        reward = float(reply.get("reward") or 0.0)
        if self._foreign_action:
            return text, reward, bool(reply.get("done")), False, info
        observation = reply["observation"]
        if "error" in observation and "unreadable" not in info:
            raise Failure(observation["error"])
        return text, reward, observation["terminated"], observation["truncated"], info

    def close(self) -> None:
        socket = self._socket
        self._socket = None
        if socket is not None:
            with suppress(Exception):  # it may be the server that has gone
                socket.send('{"type": "close"}')
            socket.close()

    def _describe_foreign_server(self) -> None:
        schemas = self._server.get("schema")
        if not isinstance(schemas, dict) or "action" not in schemas:
            raise ConfigError(f"{self._server.name} is no OpenEnv server: it has no /schema")
        action = schemas["action"]
        fields = {n: p for n, p in action.get("properties", {}).items() if n != "metadata"}
        schema = {"$defs": action.get("$defs", {}), "properties": fields}
        schema["required"] = action.get("required", [])
        self._foreign_action = ToolSchema.of("act", action.get("description", ""), schema, False)
        self.tools = [self._foreign_action]
        self.returns_results = True
        self.guide = str((self._server.get("metadata") or {}).get("description", ""))

    def _action_fields(self, action: str) -> Mapping[str, Any]:
        """The fields to send. Another server's come from a call of `act`, JSON, or plain text."""
        if not self._foreign_action:
            return {"action": action}
        with suppress(BadCall):
            call = read_calls(action)[0]
            if call.name == "act":
                return self._foreign_action.named(call.arguments)
        parsed = load_json(action)
        known = self._foreign_action.parameters["properties"]
        is_fields = isinstance(parsed, dict) and (parsed.keys() <= known.keys() or len(known) != 1)
        return self._foreign_action.named(parsed if is_fields else action)

    def _read(self, reply: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        fields = dict(reply["observation"])
        metadata = fields.pop("metadata", None) or reply.get("metadata")
        own = own_keys(metadata) if isinstance(metadata, dict) else {}
        if not self._foreign_action:
            self._info = {key: fields[key] for key in INFO_KEYS if key in fields}
            self._info["actions"] = tuple(fields["actions"])
            if not self._info["task_type"]:
                del self._info["task_type"]
            return fields["text"], self._info | own
        self._info = {"source": self._server.name, "valid": True}
        if self._field and self._field not in fields:
            raise ConfigError(f"the observation has no field {self._field!r}, only {[*fields]}")
        field = self._field or (next(iter(fields)) if len(fields) == 1 else None)
        shown = fields if field is None else fields[field]
        text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)
        return text, self._info | own

    def _ask(self, kind: str, data: Mapping[str, Any]) -> dict[str, Any]:
        """Send a message, and return the reply's data. A failure drops the connection."""
        from websockets.exceptions import WebSocketException

        server = self._server
        try:
            self._socket = self._socket or server.connect(pings=self.keeps_own_time)
            self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(self._socket.recv(None if self.keeps_own_time else server.timeout))
            data = reply["data"]
            failed = reply["type"] == "error"
            if failed and data.get("code") != "VALIDATION_ERROR":
                raise Fault(f"{server.name} failed ({data.get('code')}): {data.get('message')}")
        except BaseException as error:
            self.close()  # so that a late reply is not taken for the next one
            if isinstance(error, TimeoutError):
                raise EnvTimeout(f"{server.name} took over {server.timeout:g} s") from error
            if isinstance(error, OSError | WebSocketException | ValueError | LookupError):
                raise Fault(f"lost {server.name}: {describe(error)}") from error
            raise
        return dict(data)


def _read_schema(fields: dict[str, Any]) -> ActionSchema:
    if fields == asdict(SPEECH):
        return SPEECH
    return (ToolSchema if "parameters" in fields else ActionSchema)(**fields)
