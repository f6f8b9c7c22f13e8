"""`envhub/ALFWorld-v0`."""

import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

from envhub.actions import ActionSchema
from envhub.contract import SPLITS, Split
from envhub.envs.alfworld.backend import Backend, NativeBackend
from envhub.envs.alfworld.files.official import SPLIT_FOLDERS, GameFiles, find_root, task_type_of
from envhub.envs.alfworld.generated.generator import Households
from envhub.envs.alfworld.generated.layouts import Size
from envhub.envs.alfworld.world import commands, replies
from envhub.envs.alfworld.world.goals import TASK_TYPES, TaskType
from envhub.envs.simulated import SimulatedEnv
from envhub.envs.task_types import TaskTypes, choose_types, narrowed
from envhub.errors import ConfigError, check_choice
from envhub.io.cache import resolve_data_dir

_PLAIN_SPLITS: dict[str, Split] = {"valid_seen": "val", "valid_unseen": "test"}


class ALFWorldEnv(SimulatedEnv):
    """Find things in a room, and move, clean, heat, cool or light them. A win has reward 1.

    Args:
        split: `train`, `val` (the official `valid_seen`), `test` (`valid_unseen`), `all`, or an
            official name.
        data_dir: The official data's root or its `json_2.1.1` folder, or `"official"` for the
            downloaded copy. By default the games are generated.
        task_types: Only tasks of this type, or of these. By default, all six.
        size: How large generated households are: `small`, `medium` or `full` (the default).
        anchor: What `info["anchor"]` stands for: the true `state`, or the `observation`.
        expert: `oracle` knows where everything is; `search` knows only what it has been shown.
        reward: `win` gives 1 for a win. `progress` rewards each step that brings a win nearer.
        backend: `native`, or `official` for the original engine in a worker process.
    """

    guide = commands.GUIDE
    needs_action_list = False  # its commands follow from `tools` and what has been seen
    simulated = True
    _shared = frozenset({"_games", "_described"})

    def __init__(
        self,
        *,
        split: str = "train",
        data_dir: str | os.PathLike[str] | None = None,
        task_types: TaskTypes = None,
        size: Size | None = None,
        anchor: Literal["state", "observation"] = "state",
        expert: Literal["oracle", "search"] = "oracle",
        reward: Literal["win", "progress"] = "win",
        backend: Literal["native", "official"] = "native",
        render_mode: None = None,
    ) -> None:
        check_choice("split", split, dict.fromkeys((*SPLITS, *SPLIT_FOLDERS)))
        check_choice("size", size, (*get_args(Size), None))
        check_choice("anchor", anchor, ("state", "observation"))
        check_choice("expert", expert, ("oracle", "search"))
        check_choice("reward", reward, ("win", "progress"))
        check_choice("backend", backend, ("native", "official"))
        check_choice("render_mode", render_mode, (None,))
        super().__init__()
        self.split = split
        types = choose_types(task_types, TASK_TYPES)
        self.tasks = self._games = choose_games(data_dir, size, split, types)
        self.source = narrowed(self._games.source, task_types)
        self._anchor_on_state = anchor == "state"
        self._backend: Backend = NativeBackend(
            self._games, expert == "search", reward == "progress"
        )
        if backend == "official":
            self.simulated = False
            self._backend = _official_backend(self._games, expert, reward)

    @property
    def tools(self) -> Sequence[ActionSchema]:  # type: ignore[override]
        """The commands in the dialect of the current game, or before a reset, of the first."""
        task = self._task or next(iter(self.tasks), "")
        return (
            commands.OLD_TOOLS if task and self._games.is_old_dialect(task) else commands.NEW_TOOLS
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        task = self.choose_task(options)
        self._task = ""
        observation = self._backend.start(task)
        self._task = task
        self._described = {
            "task": task,
            "task_type": task_type_of(task),
            "source": self.source,
            "instruction": observation.rpartition("\n\n")[2].removeprefix(replies.TASK_PREFIX),
        }
        return observation, self._info(observation, valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        command = action.strip()
        valid = command in self._backend.situation.actions
        observation, reward = self._backend.step(command) if valid else (replies.INVALID, 0.0)
        info = self._info(observation, valid)
        return observation, reward, info["success"], False, info

    def expert_action(self) -> str:
        """The next step to a win, from any state that still allows one. Otherwise, `look`."""
        self._require_reset()
        return self._backend.expert_action()

    def expert_is_stuck(self) -> bool:
        return self.expert_action() == "look"

    def close(self) -> None:
        self._backend.close()

    def _why_no_tasks(self) -> str:
        assert isinstance(self._games, GameFiles)
        return self._games.why_empty()

    def _info(self, observation: str, valid: bool) -> dict[str, Any]:
        actions, won, digest = self._backend.situation
        return self._described | {
            "actions": actions,
            "valid": valid,
            "score": float(won),
            "success": won,
            "anchor": f"{self._task} {digest}" if self._anchor_on_state else observation,
        }


def choose_games(
    data_dir: str | os.PathLike[str] | None,
    size: Size | None,
    split: str,
    task_types: Sequence[TaskType],
) -> GameFiles | Households:
    if data_dir is not None:
        if size is not None:
            raise ConfigError("size shapes generated households: leave it out with data_dir")
        return GameFiles(find_root(resolve_data_dir(data_dir, "alfworld")), split, task_types)
    plain = _PLAIN_SPLITS.get(SPLIT_FOLDERS.get(split, ""), split)
    if plain not in SPLITS:
        raise ConfigError(f"split={split!r} needs the official files: set data_dir as well")
    return Households(size or "full", plain, task_types)


def _official_backend(games: GameFiles | Households, expert: str, reward: str) -> Backend:
    from envhub.envs.alfworld.original import OfficialBackend

    if not isinstance(games, GameFiles):
        raise ConfigError("backend='official' plays game files: set data_dir as well")
    if expert == "search":
        raise ConfigError("backend='official' has only its planner: leave out expert='search'")
    if reward == "progress":
        raise ConfigError("backend='official' rewards only a win: leave out reward='progress'")
    return OfficialBackend(games)
