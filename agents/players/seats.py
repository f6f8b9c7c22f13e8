"""The players that can take a seat in a game."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from envhub.agents.players.player import ExpertPlayer, ModelPlayer, Move, Player, RandomPlayer
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Turn
from envhub.agents.runtime.session import Session
from envhub.components import find
from envhub.errors import ConfigError, suggestion
from envhub.registry import endpoints
from envhub.validation import NonNegativeFloat, PositiveInt, validated

POLICY = "policy"
EARLIER = "earlier"
_SCRIPTS: dict[str, Player] = {"random": RandomPlayer(), "expert": ExpertPlayer()}


class SeatedPlayer(NamedTuple):
    """A player, and the name that its trajectory records. The policy's name is empty."""

    name: str
    player: Player


class SeatSpec:
    """One entry of `MultiAgent`'s `seats` or `opponent`. A wrong entry raises at once."""

    def __init__(self, entry: Any) -> None:
        self.is_policy = entry == POLICY
        self._is_earlier = entry == EARLIER
        self._player: Any = None if self.is_policy or self._is_earlier else _player_for(entry)
        name = entry if isinstance(entry, str) else getattr(entry, "__name__", "")
        self._name = name or getattr(self._player, "model", type(entry).__name__)

    def seat(self, policy: Player, rng: random.Random) -> SeatedPlayer:
        """The player for one episode. `rng` chooses among the policy's earlier versions."""
        if self.is_policy:
            return SeatedPlayer("", policy)
        if isinstance(self._player, EndpointSeat):
            return SeatedPlayer(self._name, self._player.player_beside(policy))
        if not self._is_earlier:
            return SeatedPlayer(self._name, self._player)
        if not (isinstance(policy, ModelPlayer) and policy.earlier):
            raise ConfigError("an `earlier` seat needs a training run with model.snapshots")
        version = rng.choice(sorted(policy.earlier))
        snapshot = replace(policy, sampler=policy.earlier[version])
        return SeatedPlayer(f"{EARLIER} {version}", snapshot)


class EndpointSeat:
    """A model behind a chat endpoint, as an opponent. Unset settings are left to the endpoint."""

    @validated
    def __init__(
        self,
        base_url: str,
        model: str,
        max_tokens: PositiveInt | None = None,
        *,
        temperature: NonNegativeFloat | None = None,
        api_key: str | None = None,
        api_key_env: str | None = None,
    ) -> None:
        self.model = model
        self._sampling: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
        self._sampler = endpoints.make_sampler(
            base_url, model, api_key=api_key, api_key_env=api_key_env
        )

    def player_beside(self, policy: Player) -> Player:
        """A player that is prompted as the policy is, but is not constrained."""
        agent = policy.agent if isinstance(policy, ModelPlayer) else Agent()
        if agent.constrain:  # its prompts then need not have said what a reply can be
            agent = replace(agent, system_prompt=None, turn_prompt=None, constrain=False)
        return ModelPlayer(self._sampler, replace(agent, max_prompt_tokens=None, **self._sampling))


@dataclass(frozen=True)
class _FunctionPlayer:
    function: Callable[..., Any]

    async def act(self, session: Session, turns: Sequence[Turn], seed: int) -> Move:
        action = self.function(session.observation, dict(session.info))
        action = await action if inspect.isawaitable(action) else action
        if not isinstance(action, str):
            raise ConfigError(f"a script must return an action as text, not {action!r:.100}")
        return Move(action)


def _player_for(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        try:
            return EndpointSeat(**entry)
        except TypeError as error:
            known = "base_url, model, max_tokens, temperature, and api_key or api_key_env"
            raise ConfigError(f"an endpoint has {known}: {error}") from None
    if isinstance(entry, str):
        if entry in _SCRIPTS:
            return _SCRIPTS[entry]
        if ":" not in entry:
            names = [POLICY, EARLIER, *_SCRIPTS]
            raise ConfigError(
                f"a seat takes {', '.join(names)}, module:name or an endpoint, not {entry!r}."
                + suggestion(entry, names)
            )
        entry = find(entry)
    player = entry() if isinstance(entry, type) else entry
    if hasattr(player, "act"):
        return player
    if not callable(player):
        raise ConfigError(f"{player!r:.100} is not a player, or a function of observation and info")
    return _FunctionPlayer(player)
