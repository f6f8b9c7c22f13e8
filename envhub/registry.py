"""The hub's environments, and `make` with errors that say what to change."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import pettingzoo
from gymnasium.envs.registration import EnvSpec, load_env_creator

from envhub import plugins
from envhub.errors import ConfigError, check_count, describe, suggestion
from envhub.judged import JudgedAtLimit
from envhub.table import Table


@dataclass(frozen=True)
class Listing:
    """An environment of the hub. The entry point is a string, so that listing imports nothing.

    Attributes:
        is_gui: Whether it is judged at the step limit. Gymnasium then takes no vector entry point.
    """

    id: str
    entry_point: str
    max_episode_steps: int
    summary: str
    is_gui: bool = False

    @property
    def vector_entry_point(self) -> str:
        return f"envhub.vector:{self.id.removeprefix('envhub/').replace('-', '_')}"


HUB = (
    Listing(
        "envhub/WebShop-v0",
        "envhub.envs.webshop:WebShopEnv",
        max_episode_steps=100,
        summary="Search an online shop and buy the product that an instruction describes",
    ),
    Listing(
        "envhub/ALFWorld-v0",
        "envhub.envs.alfworld:ALFWorldEnv",
        max_episode_steps=50,
        summary="Find things in a room, and move, clean, heat, cool or light them",
    ),
    Listing(
        "envhub/Sokoban-v0",
        "envhub.envs.puzzles:SokobanEnv",
        max_episode_steps=100,
        summary="Push every box onto a target",
    ),
    Listing(
        "envhub/FrozenLake-v0",
        "envhub.envs.puzzles:FrozenLakeEnv",
        max_episode_steps=100,
        summary="Cross a frozen lake without falling into a hole",
    ),
    Listing(
        "envhub/Math-v0",
        "envhub.envs.math:MathEnv",
        max_episode_steps=10,
        summary="Solve a maths problem, with a calculator",
    ),
    Listing(
        "envhub/Code-v0",
        "envhub.envs.code:CodeEnv",
        max_episode_steps=10,
        summary="Write a Python function that passes hidden tests",
    ),
    Listing(
        "envhub/Research-v0",
        "envhub.envs.research:ResearchEnv",
        max_episode_steps=15,
        summary="Answer a question that takes several documents of a corpus",
    ),
    Listing(
        "envhub/GAIA-v0",
        "envhub.envs.gaia:GAIAEnv",
        max_episode_steps=30,
        summary="Answer an assistant's question, often about an attached file",
    ),
    Listing(
        "envhub/Mobile-v0",
        "envhub.envs.mobile:MobileEnv",
        max_episode_steps=50,
        summary="Do everyday tasks on a simulated phone, from screenshots or text",
        is_gui=True,
    ),
)

DEVICES = (
    Listing(
        "envhub/Android-v0",
        "envhub.envs.android:AndroidEnv",
        max_episode_steps=50,
        summary="Do your own tasks on a real phone or an emulator, through adb",
        is_gui=True,
    ),
    Listing(
        "envhub/MobileWorld-v0",
        "envhub.envs.mobileworld:MobileWorldEnv",
        max_episode_steps=50,
        summary="Do the tasks of MobileWorld's servers",
        is_gui=True,
    ),
    Listing(
        "envhub/MiniWoB-v0",
        "envhub.envs.miniwob:MiniWoBEnv",
        max_episode_steps=20,
        summary="Do small tasks on web pages, in a real Chromium",
        is_gui=True,
    ),
)
"""Those that need a device, a server or a browser."""

GAMES = {
    "envhub/Negotiation-v0": (
        "aec",
        "envhub.envs.games.negotiation:Negotiation",
        "Two agents split items that they value privately",
    ),
    "envhub/TicTacToe-v0": ("aec", "envhub.envs.games.boards:TicTacToe", "Three in a line wins"),
    "envhub/ConnectFour-v0": ("aec", "envhub.envs.games.boards:ConnectFour", "Four in a line wins"),
    "envhub/TeamHouse-v0": (
        "parallel",
        "envhub.envs.alfworld.team:TeamHouse",
        "Two to four agents share a household and a goal",
    ),
}
"""Those in PettingZoo's registry, each with its kind, entry point and summary."""

DEFAULT_MAX_EPISODE_STEPS = 100

SEAT = "envhub/Seat-v0"
REMOTE = "envhub/Remote-v0"
"""These two need a `game` or a `url`, so they are not among the hub's."""

_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")
_HARMLESS_WRAPPERS = (
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.TimeLimit,
    JudgedAtLimit,
)


def register_hub() -> None:
    """Add the hub's environments, and those of other packages, to the two registries."""
    for env in (*HUB, *DEVICES):
        if env.id not in gym.registry:
            gym.register(
                env.id,
                env.entry_point,
                max_episode_steps=env.max_episode_steps,
                vector_entry_point=None if env.is_gui else env.vector_entry_point,
                additional_wrappers=(JudgedAtLimit.wrapper_spec(),) * env.is_gui,
            )
    for env_id, entry_point in {SEAT: "games:SeatEnv", REMOTE: "remote:RemoteEnv"}.items():
        if env_id not in gym.registry:
            gym.register(env_id, f"envhub.envs.{entry_point}")
    for env_id, (kind, entry_point, _) in GAMES.items():
        if env_id not in _games():
            pettingzoo.register(kind, env_id, entry_point)  # type: ignore[call-overload]
    plugins.register_plugins()


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `env_id`, which may have the form `module:id`."""
    module, _, name = env_id.rpartition(":")
    if module and not all(part.isidentifier() for part in module.split(".")):
        raise ConfigError(f"in module:id, name the module as `import` does, not as {module!r}")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"can't import {module!r} for {name}: {describe(error)}") from error
    plugins.load(name)
    if name not in gym.registry and (game := _games().get(name)):
        cycles = {"max_cycles": game.max_cycles} if game.max_cycles not in (None, -1) else {}
        return _GameSpec(name, game.entry_point, kwargs=cycles | game.kwargs)
    if name not in gym.registry:
        hint = suggestion(name, [*(env.id for env in (*HUB, *DEVICES)), *GAMES]) or suggestion(
            name, gym.registry
        )
        raise ConfigError(f"unknown environment {name!r}.{hint} `envhub list` shows the hub's.")
    return gym.registry[name]


def is_game(env_id: str) -> bool:
    """Whether it is PettingZoo's. `make` then gives a `Table`."""
    return isinstance(find_spec(env_id), _GameSpec)


def takes_argument(env_id: str, name: str) -> bool:
    """Whether the environment's constructor has this parameter, or passes it on to a base's."""
    creator = _creator(find_spec(env_id))
    for owner in creator.__mro__[:-1] if isinstance(creator, type) else (creator,):
        parameters = inspect.signature(owner).parameters
        if name in parameters or not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return name in parameters
    return False


def make(env_id: str, kwargs: Mapping[str, Any] | None = None) -> gym.Env[Any, Any]:
    """`gym.make`, raising `ConfigError` for an unknown id or argument."""
    return maker(env_id, kwargs)()


def maker(env_id: str, kwargs: Mapping[str, Any] | None = None) -> Callable[[], gym.Env[Any, Any]]:
    """A checked call of `gym.make`. It carries the registration, so any process can run it."""
    spec, kwargs = find_spec(env_id), kwargs or {}
    parameters = _parameters(spec)
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        known = [*parameters, *_MAKE_ARGUMENTS]
        for name in kwargs:
            if name not in known:
                raise ConfigError(
                    f"{spec.id} has no argument {name!r}.{suggestion(name, known)} "
                    f"It takes: {', '.join(known)}."
                )
    for name, parameter in parameters.items():
        variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if (
            parameter.default is parameter.empty
            and not variadic
            and name not in {*kwargs, *spec.kwargs}
        ):
            raise ConfigError(
                f"{spec.id} needs the argument {name!r}: give it with --set or env_kwargs"
            )
    if kwargs.get("max_episode_steps") not in (None, -1):
        check_count("max_episode_steps", kwargs["max_episode_steps"])
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec = replace(spec, entry_point=_creator(spec))  # another process has another __main__
    if isinstance(spec, _GameSpec):
        own = {name: value for name, value in kwargs.items() if name not in _MAKE_ARGUMENTS}
        game = partial(_creator(spec), **spec.kwargs | own)
        return partial(Table, game, kwargs.get("max_episode_steps"))
    return partial(gym.make, spec, **kwargs)


def is_simulated(env: gym.Env[Any, Any]) -> bool:
    """Whether its calls never block. A subclass may add some that do, so it must say so itself."""
    while isinstance(env, _HARMLESS_WRAPPERS):
        env = env.env
    if isinstance(env, Table):
        return env.is_simulated
    return bool(vars(type(env)).get("simulated") and getattr(env, "simulated", False))


def makes_simulated(env_id: str, make: Callable[[], gym.Env[Any, Any]]) -> bool:
    """Whether `make` gives a simulated environment. It is called only if the class promises one."""
    if not getattr(_creator(find_spec(env_id)), "__dict__", {}).get("simulated"):
        return False
    with closing(make()) as env:
        return is_simulated(env)


class _GameSpec(EnvSpec):
    """A registration of PettingZoo's, in Gymnasium's form."""


def _games() -> dict[str, Any]:
    """Of a game of both kinds, the parallel one, whose agents' replies are sampled together."""
    return pettingzoo.aec_registry | pettingzoo.parallel_registry


def _parameters(spec: EnvSpec) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(_creator(spec)).parameters


def _creator(spec: EnvSpec) -> Callable[..., Any]:
    entry_point = spec.entry_point
    if entry_point is None:
        raise ConfigError(f"{spec.id} is registered without an entry point")
    try:
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    except ModuleNotFoundError as error:
        raise ConfigError(f"can't load {spec.id}: {describe(error)}") from error
