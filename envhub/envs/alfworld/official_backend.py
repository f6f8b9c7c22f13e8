"""`backend="official"`: the original TextWorld engine, in a worker process.

It needs a process to itself, since it crashes under threads and overwrites `sys.argv`.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from envhub.envs.alfworld.backend import GameView
from envhub.envs.alfworld.files.game_file import read_parts
from envhub.envs.alfworld.files.official import GameFiles
from envhub.errors import ConfigError, DataError, Fault, describe
from envhub.extras import require_extra
from envhub.io.cache import writable_dir
from envhub.processes.workers import ProcessWorker

_T = TypeVar("_T")

_TIMEOUT_SECONDS = 120.0
_BOOKKEEPING = ("not_", "new-axiom", "checked", "ison")  # facts that no reply or rule reads


class OfficialEngine:
    """The original engine, in this process. Reuse it: each pins a 34 MB copy of its planner."""

    def __init__(self) -> None:
        os.environ.setdefault("ALFWORLD_DATA", str(writable_dir()))  # the import creates it
        from alfworld.agents.utils.misc import Demangler
        from textworld.envs.pddl import PddlEnv

        self._env = PddlEnv()
        self._demangler = Demangler

    def start(self, path: Path) -> tuple[str, GameView]:
        parts = read_parts(path)
        try:
            self._env.load(parts)
            names = self._demangler(game_infos=self._env._entity_infos)
            for entity in self._env._entity_infos.values():
                entity.name = names.demangle_alfred_name(entity.id)
            return _outcome(self._env.reset())
        except (Exception, SystemExit) as error:
            raise DataError(f"the official engine can't play {path}: {describe(error)}") from error

    def step(self, command: str) -> tuple[str, GameView]:
        return _outcome(self._env.step(command)[0])

    def expert_action(self) -> str:
        """The first step of the planner's plan. That plan is not always the shortest."""
        plan = self._env._pddl_state.replan(self._env._entity_infos)
        return str(plan[0]) if plan else "look"


def _outcome(state: Any) -> tuple[str, GameView]:
    facts = sorted(str(fact) for fact in state["_facts"] if not fact.name.startswith(_BOOKKEEPING))
    digest = hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()
    return state.feedback, GameView(tuple(state["admissible_commands"]), bool(state["won"]), digest)


class OfficialBackend:
    """Plays games on an `OfficialEngine` in a worker process.

    A crash or a hang raises `Fault`, and the next game gets a new process.
    """

    view: GameView
    _worker: ProcessWorker[OfficialEngine] | None = None

    def __init__(self, games: GameFiles) -> None:
        require_extra("alfworld", "backend='official'")
        self._games = games

    def start(self, task: str) -> str:
        path = self._games.path(task)
        self._worker = self._worker or ProcessWorker(OfficialEngine)
        observation, self.view = self._call("reset", lambda engine: engine.start(path))
        return observation

    def step(self, action: str) -> tuple[str, float]:
        observation, self.view = self._call("step", lambda engine: engine.step(action))
        return observation, float(self.view.won)

    def expert_action(self) -> str:
        return self._call("planner", OfficialEngine.expert_action)

    def close(self, wait: bool = True) -> None:
        if self._worker:
            self._worker.close(wait=wait)
        self._worker = None

    def __del__(self) -> None:
        self.close(wait=False)

    def __reduce__(self) -> NoReturn:
        raise ConfigError("backend='official' can't be copied or pickled: the native engine can")

    def _call(self, name: str, function: Callable[[OfficialEngine], _T]) -> _T:
        if self._worker is None:
            raise Fault("the official engine has stopped: call reset()")
        try:
            return self._worker.submit(name, function, _TIMEOUT_SECONDS).result()
        except BaseException:
            self.close(wait=False)
            raise
