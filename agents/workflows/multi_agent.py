"""The workflow for PettingZoo environments."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal, Self

from envhub.agents.players.player import ModelPlayer, Move, Player
from envhub.agents.players.seats import EARLIER, POLICY, SeatedPlayer, SeatSpec
from envhub.agents.records.episodes import Episode, Task, Termination, Trajectory, Turn
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.failures import ended_by
from envhub.agents.runtime.match import Match, SeatSession
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.sampling.event_loops import together
from envhub.agents.sampling.sampler import PromptTooLong
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.workflows.env_workflows import EnvWorkflow, MultiTurn
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, describe
from envhub.own_info import merged
from envhub.validation import check, validated

Sharing = Literal["individual", "team"]


@dataclass(frozen=True)
@validated
class MultiAgent(EnvWorkflow):
    """The workflow for a game, with a trajectory for each role.

    By default the player takes every seat. A seat takes `policy` (the player), `earlier`, `random`,
    `expert`, a script or an endpoint's settings. From a list of these, each task draws one, so all
    episodes of a group meet the same opponents.

    Attributes:
        seats: Who plays each of these roles.
        opponent: If it is set, the player takes one of the other roles, and it takes the rest.
        rewards: With `team`, each agent earns the mean of all agents' rewards.
    """

    envs: EnvPool
    player: Player
    seats: dict[str, Any] | None = None
    opponent: Any = None
    rewards: Sharing = "individual"
    _choices: dict[str | None, list[SeatSpec]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        roles = self.envs.traits.roles
        if not roles:
            raise ConfigError(f"MultiAgent plays PettingZoo games, and {self.envs.env} is not one")
        if not isinstance(self.seats, Mapping | None):
            raise ConfigError(f"seats maps roles to players, as in {{{roles[0]}: random}}")
        entries: dict[str | None, Any] = {str(r): who for r, who in (self.seats or {}).items()}
        for role in entries:
            check("each role in seats", role, Literal[roles])
        if len(entries) == len(roles) and not any(who == POLICY for who in entries.values()):
            raise ConfigError("seats leaves the policy no role")
        entries[None] = POLICY if self.opponent is None else self.opponent
        choices = {
            role: [SeatSpec(who) for who in (entry if isinstance(entry, list) else [entry])]
            for role, entry in entries.items()
        }
        if not all(choices.values()):
            raise ConfigError("a list of players for a seat is empty")
        object.__setattr__(self, "_choices", choices)
        if isinstance(self.player, ModelPlayer) and (self.player.agent.max_actions or 1) > 1:
            raise ConfigError("in a game, a reply is one move: leave max_actions at 1")

    def for_validation(self) -> Self:
        """A copy without the opponents that change with the policy. `random` fills their seats."""
        is_team = self.rewards == "team" or self.envs.traits.cooperative

        def fixed(entry: Any) -> Any:
            listed = entry if isinstance(entry, list) else [entry or POLICY]
            kept = [who for who in listed if who != EARLIER and (is_team or who != POLICY)]
            return entry if kept == listed else kept or (POLICY if is_team else "random")

        seats = {r: who if who == POLICY else fixed(who) for r, who in (self.seats or {}).items()}
        return replace(self, seats=seats, opponent=fixed(self.opponent))

    async def __call__(self, task: Task, seed: int) -> Episode:
        seated = self._seat(task)
        async with self.envs.match(task) as match:
            game = _GameRollout(match, seated, self.rewards == "team")
            current_episode().so_far = partial(game.episode, seed, "budget")
            try:
                while match.round.acting:
                    await game.advance(seed)
            except (Failure, Fault) as error:
                return ended_by(error, game.episode(seed, "budget"))
            if game.overflows:
                return game.episode(seed, "prompt_limit", next(iter(game.overflows.values())))
            return game.episode(seed, "turn_limit" if game.was_truncated else "done")

    def _seat(self, task: Task) -> dict[str, SeatedPlayer]:
        rng = random.Random(derive_seed(task.id, task.seed, "seats"))
        roles = self.envs.traits.roles
        free = [role for role in roles if role not in self._choices]
        chosen = {role: rng.choice(self._choices[role]) for role in roles if role not in free}
        is_placed = any(who.is_policy for who in chosen.values())
        policy_role = None if is_placed else rng.choice(free)
        rest = rng.choice(self._choices[None])
        chosen |= {role: SeatSpec(POLICY) if role == policy_role else rest for role in free}
        return {role: chosen[role].seat(self.player, rng) for role in roles}


def default_workflow(envs: EnvPool, player: Player) -> EnvWorkflow:
    """The default workflow: `MultiAgent` for a game, and otherwise `MultiTurn`."""
    return (MultiAgent if envs.traits.roles else MultiTurn)(envs, player)


class _GameRollout:
    """A running game. A reward or an info goes to its agent's latest turn, or else to its first."""

    def __init__(self, match: Match, seated: Mapping[str, SeatedPlayer], as_team: bool) -> None:
        self._match = match
        self._seated = seated
        self._as_team = as_team
        self._turns = {role: list[Turn]() for role in seated}
        self._pending_rewards = dict.fromkeys(seated, 0.0)
        self._awaiting_validity = set[str]()  # a role's next info says whether its move was valid
        self._present = {*match.round.views}
        self.overflows = dict[str, str]()
        self._clock = 0
        self.was_truncated = False

    async def advance(self, seed: int) -> None:
        match = self._match
        roles = match.round.acting
        moves = await together(self._move(role, seed) for role in roles)
        made = {role: move for role, move in zip(roles, moves, strict=True) if move}
        turns = {role: self._turn(match.seats[role], move) for role, move in made.items()}
        await match.play({role: made[role].action if role in made else "" for role in roles})
        for role, move in made.items():
            self._turns[role] += [*move.asides, turns[role]]
        self._awaiting_validity.update(made)
        self._clock += 1
        self._assign_rewards()

    def episode(self, seed: int, ending: Termination, error: str | None = None) -> Episode:
        seats = {role: seat for role, seat in self._match.seats.items() if seat.has_view}
        trajectories = [self._trajectory(seat) for seat in seats.values()]
        policy = [t for t in trajectories if not t.player]
        view = seats[policy[0].agent] if policy else None
        return Episode(
            task=self._match.task,
            seed=seed,
            trajectories=tuple(trajectories),
            termination=ending,
            error=error,
            score=fmean(t.score or 0.0 for t in policy) if policy else 0.0,
            success=bool(policy) and all(t.success for t in policy),
            source=next((seat.info["source"] for seat in seats.values()), ""),
            task_type=view.task_type if view else "",
            instruction=view.info["instruction"] if view else "",
            last_observation=view.observation if view else "",
        )

    async def _move(self, role: str, seed: int) -> Move | None:
        """The role's move, or None once its prompt is too long. Ending would escape a loss."""
        turns = self._turns[role]
        name, player = self._seated[role]
        if role in self.overflows:
            return None
        try:
            seed = derive_seed(seed, role, len(turns))
            return await player.act(self._match.seats[role], turns, seed)
        except PromptTooLong as error:
            if name:
                raise Fault(f"the prompt of the opponent {name} is too long: {error}") from error
            self.overflows[role] = str(error)
            return None
        except Exception as error:
            if name and (isinstance(error, Failure) or not isinstance(error, EnvHubError)):
                raise Fault(f"the opponent {name} failed: {describe(error)}") from error
            raise

    def _turn(self, seat: SeatSession, move: Move) -> Turn:
        return move.as_turn(seat.observation, seat.image, seat.info, clock=self._clock)

    def _assign_rewards(self) -> None:
        game_round = self._match.round
        self.was_truncated |= not game_round.acting and not all(game_round.left.values())
        self._present |= {*game_round.views, *game_round.rewards} & self._turns.keys()
        shared = sum(game_round.rewards.values()) / len(self._present)
        for role in self._present:
            turns = self._turns[role]
            reward = shared if self._as_team else game_round.rewards.get(role, 0.0)
            self._pending_rewards[role] += reward
            if turns:
                total = turns[-1].reward + self._pending_rewards[role]
                info = merged(turns[-1].info, self._match.seats[role].take_info())
                turns[-1] = replace(turns[-1], reward=total, info=info)
                self._pending_rewards[role] = 0.0
            if role in self._awaiting_validity and role in game_round.views:
                self._awaiting_validity.remove(role)
                turns[-1] = replace(turns[-1], valid=self._match.seats[role].info["valid"])

    def _trajectory(self, seat: SeatSession) -> Trajectory:
        """The seat's trajectory. Only the policy's keeps its tokens, so no other is trained on."""
        name = self._seated[seat.role].name
        turns = self._turns[seat.role]
        team = [each for each in self._match.seats.values() if each.has_view]
        scored_seats = team if self._as_team else [seat]
        return Trajectory(
            tuple(replace(turn, tokens=None) for turn in turns) if name else tuple(turns),
            seat.role,
            seat.info["anchor"],
            player=name,
            score=fmean(each.info["score"] for each in scored_seats),
            success=any(each.info["success"] for each in scored_seats),
        )
