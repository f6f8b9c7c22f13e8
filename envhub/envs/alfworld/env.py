"""The ALFWorld environment, `envhub/ALFWorld-v0`."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from envhub.actions import ActionSchema
from envhub.contract import SPLITS, Split
from envhub.envs.alfworld.backend import GameBackend, NativeBackend
from envhub.envs.alfworld.files import official
from envhub.envs.alfworld.files.official import GameFiles, OfficialSplit
from envhub.envs.alfworld.generated.floor_plans import HouseholdSize
from envhub.envs.alfworld.generated.generator import GeneratedGames
from envhub.envs.alfworld.world import commands, replies
from envhub.envs.alfworld.world.goals import TASK_TYPES
from envhub.envs.simulated import SimulatedEnv
from envhub.envs.task_types import TaskTypes, choose_types, narrowed_source
from envhub.errors import ConfigError
from envhub.io.cache import resolve_data_dir
from envhub.validation import validated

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
    tasks: GameFiles | GeneratedGames
    _shared = frozenset({"_task_info"})

    @validated
    def __init__(
        self,
        *,
        split: Literal[Split, OfficialSplit] = "train",
        data_dir: str | os.PathLike[str] | None = None,
        task_types: TaskTypes = None,
        size: HouseholdSize | None = None,
        anchor: Literal["state", "observation"] = "state",
        expert: Literal["oracle", "search"] = "oracle",
        reward: Literal["win", "progress"] = "win",
        backend: Literal["native", "official"] = "native",
        render_mode: Literal[None] = None,
    ) -> None:
        super().__init__()
        self.split = split
        self.tasks = choose_games(data_dir, size, split, task_types)
        self.source = narrowed_source(self.tasks.source, task_types)
        self._anchor_on_state = anchor == "state"
        self._backend: GameBackend
        if backend == "official":
            self.simulated = False
            self._backend = _official_backend(self.tasks, expert, reward)
        else:
            self._backend = NativeBackend(self.tasks, expert == "search", reward == "progress")

    @property
    def tools(self) -> Sequence[ActionSchema]:  # type: ignore[override]
        """The commands in the dialect of the current game, or before a reset, of the first."""
        task = self._task or next(iter(self.tasks), "")
        return commands.tools(bool(task) and self.tasks.is_old_dialect(task))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        task = self.choose_task(options)
        self._task = ""  # if the game fails to load, the environment counts as not reset
        observation = self._backend.start(task)
        self._task = task
        self._task_info = {
            "task": task,
            "task_type": official.task_type_of(task),
            "source": self.source,
            "instruction": observation.rpartition("\n\n")[2].removeprefix(replies.TASK_PREFIX),
        }
        return observation, self._info(observation, valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        command = action.strip()
        valid = command in self._backend.view.actions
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
        assert isinstance(self.tasks, GameFiles)
        return self.tasks.why_empty()

    def _info(self, observation: str, valid: bool) -> dict[str, Any]:
        actions, won, digest = self._backend.view
        return self._task_info | {
            "actions": actions,
            "valid": valid,
            "score": float(won),
            "success": won,
            "anchor": f"{self._task} {digest}" if self._anchor_on_state else observation,
        }


def choose_games(
    data_dir: str | os.PathLike[str] | None,
    size: HouseholdSize | None,
    split: str,
    task_types: TaskTypes,
) -> GameFiles | GeneratedGames:
    """The games that an environment's arguments select: official files, or generated ones."""
    types = choose_types(task_types, TASK_TYPES)
    if data_dir is not None:
        if size is not None:
            raise ConfigError("size shapes generated households: leave it out with data_dir")
        return GameFiles(official.find_root(resolve_data_dir(data_dir, "alfworld")), split, types)
    plain = _PLAIN_SPLITS.get(official.SPLIT_FOLDERS.get(split, ""), split)
    if plain not in SPLITS:
        raise ConfigError(f"split={split!r} needs the official files: set data_dir as well")
    return GeneratedGames(size or "full", plain, types)


def _official_backend(games: GameFiles | GeneratedGames, expert: str, reward: str) -> GameBackend:
    from envhub.envs.alfworld.official_backend import OfficialBackend

    if not isinstance(games, GameFiles):
        raise ConfigError("backend='official' plays game files: set data_dir as well")
    if expert == "search":
        raise ConfigError("backend='official' has only its planner: leave out expert='search'")
    if reward == "progress":
        raise ConfigError("backend='official' rewards only a win: leave out reward='progress'")
    return OfficialBackend(games)
