"""Who can sit in a seat of a game."""

import inspect
import pkgutil
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from envhub.agents.players.player import ExpertPlayer, ModelPlayer, Move, Player, RandomPlayer
from envhub.agents.records.episodes import Turn
from envhub.agents.runtime.session import Session
from envhub.errors import ConfigError, describe, suggestion

POLICY = "policy"
EARLIER = "earlier"
_SCRIPTS: dict[str, Player] = {"random": RandomPlayer(), "expert": ExpertPlayer()}


class SeatedPlayer(NamedTuple):
    """`name` is what its trajectory calls the player. The policy's is empty."""

    name: str
    player: Player


class SeatSpec:
    """One entry of `seats` or `opponent`, checked at once."""

    def __init__(self, given: Any) -> None:
        self.is_policy = given == POLICY
        self.is_earlier = given == EARLIER
        self._name = given if isinstance(given, str) else getattr(given, "__name__", "")
        self._given: Any = None if self.is_policy or self.is_earlier else _resolve(given)
        self._name = self._name or getattr(self._given, "model", type(given).__name__)

    def seat(self, policy: Player, rng: random.Random) -> SeatedPlayer:
        if self.is_policy:
            return SeatedPlayer("", policy)
        if not self.is_earlier:
            meet = getattr(self._given, "player_beside", None)  # which borrows the policy's prompts
            return SeatedPlayer(self._name, meet(policy) if meet else self._given)
        if not (isinstance(policy, ModelPlayer) and policy.earlier):
            raise ConfigError("an `earlier` seat needs a training run with model.snapshots")
        version = rng.choice(sorted(policy.earlier))
        return SeatedPlayer(
            f"{EARLIER} {version}", replace(policy, sampler=policy.earlier[version])
        )


@dataclass(frozen=True)
class _FunctionPlayer:
    function: Callable[..., Any]

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        action = self.function(session.observation, dict(session.info))
        action = await action if inspect.isawaitable(action) else action
        if not isinstance(action, str):
            raise ConfigError(f"a script must return an action as text, not {action!r:.100}")
        return Move(action)


def _resolve(given: Any) -> Any:
    if isinstance(given, Mapping):  # the settings of an endpoint, whose client is a layer above
        try:
            return pkgutil.resolve_name("envhub.integrations.openai:EndpointSeat")(**given)
        except TypeError as error:
            known = "base_url, model, max_tokens, temperature, and api_key or api_key_env"
            raise ConfigError(f"an endpoint has {known}: {error}") from None
    if isinstance(given, str):
        if given in _SCRIPTS:
            return _SCRIPTS[given]
        if ":" not in given:
            names = [POLICY, EARLIER, *_SCRIPTS]
            raise ConfigError(
                f"a seat takes {', '.join(names)}, module:name or an endpoint, not {given!r}."
                + suggestion(given, names)
            )
        try:
            given = pkgutil.resolve_name(given)
        except Exception as error:
            raise ConfigError(f"can't import the player {given}: {describe(error)}") from error
    given = given() if isinstance(given, type) else given
    if hasattr(given, "act") or hasattr(given, "player_beside"):
        return given
    if not callable(given):
        raise ConfigError(f"{given!r:.100} is no player, and no function of observation and info")
    return _FunctionPlayer(given)
