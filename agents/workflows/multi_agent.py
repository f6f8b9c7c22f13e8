"""The workflow for PettingZoo environments."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal, Self, get_args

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
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, check_choice, describe

Sharing = Literal["individual", "team"]


@dataclass(frozen=True)
class MultiAgent(EnvWorkflow):
    """Plays a game, with a trajectory for each role. By default the player takes every seat.

    A seat takes `policy` (the player), `earlier`, `random`, `expert`, a script or an endpoint.
    From a list, each task draws one, so a group's episodes always meet the same opponents.

    Args:
        seats: Who plays these roles.
        opponent: With it, the player takes one of the other roles, and this takes the rest.
        rewards: With `team`, each agent earns the mean of all agents' rewards.
    """

    envs: EnvPool
    player: Player
    seats: dict[str, Any] | None = None
    opponent: Any = None
    rewards: Sharing = "individual"
    _choices: dict[str | None, list[SeatSpec]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (roles := self.envs.traits.roles):
            raise ConfigError(f"MultiAgent plays PettingZoo games, and {self.envs.env} is none")
        check_choice("rewards", self.rewards, get_args(Sharing))
        if not isinstance(self.seats, Mapping | None):
            raise ConfigError(f"seats maps roles to players, as in {{{roles[0]}: random}}")
        given: dict[str | None, Any] = {str(r): who for r, who in (self.seats or {}).items()}
        for role in given:
            check_choice("each role in seats", role, roles)
        if len(given) == len(roles) and not any(who == POLICY for who in given.values()):
            raise ConfigError("seats leaves the policy no role")
        given[None] = POLICY if self.opponent is None else self.opponent
        choices = {r: [*map(SeatSpec, w if isinstance(w, list) else [w])] for r, w in given.items()}
        if not all(choices.values()):
            raise ConfigError("a list of players for a seat is empty")
        object.__setattr__(self, "_choices", choices)
        if isinstance(self.player, ModelPlayer) and self.player.agent.max_actions > 1:
            raise ConfigError("in a game, a reply is one move: leave max_actions at 1")

    def for_validation(self) -> Self:
        """Without the opponents that change as the policy learns. `random` fills an empty seat."""
        is_team = self.rewards == "team" or self.envs.traits.cooperative

        def fixed(given: Any) -> Any:
            listed = given if isinstance(given, list) else [given or POLICY]
            kept = [who for who in listed if who != EARLIER and (is_team or who != POLICY)]
            return given if kept == listed else kept or (POLICY if is_team else "random")

        seats = {r: who if who == POLICY else fixed(who) for r, who in (self.seats or {}).items()}
        return replace(self, seats=seats, opponent=fixed(self.opponent))

    async def __call__(self, task: Task, seed: int) -> Episode:
        seated = self._seat(task)
        async with self.envs.match(task) as match:
            game = _Game(match, seated, self.rewards == "team")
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
        own = None if is_placed else rng.choice(free)
        rest = rng.choice(self._choices[None])
        chosen |= {role: SeatSpec(POLICY) if role == own else rest for role in free}
        return {role: chosen[role].seat(self.player, rng) for role in roles}


def usual_workflow(envs: EnvPool, player: Player) -> EnvWorkflow:
    return (MultiAgent if envs.traits.roles else MultiTurn)(envs, player)


class _Game:
    """A reward goes to the last turn that its agent took, or if it has had none, to its first."""

    def __init__(self, match: Match, seated: Mapping[str, SeatedPlayer], as_team: bool) -> None:
        self._match = match
        self._seated = seated
        self._as_team = as_team
        self._turns = {role: list[Turn]() for role in seated}
        self._owed = dict.fromkeys(seated, 0.0)
        self._unjudged = set[str]()
        self._present = {*match.round.views}
        self.overflows = dict[str, str]()
        self._clock = 0
        self.was_truncated = False

    async def advance(self, seed: int) -> None:
        match = self._match
        roles = self._match.round.acting
        moves = await together(self._move(role, seed) for role in roles)
        made = {role: move for role, move in zip(roles, moves, strict=True) if move}
        turns = {role: self._turn(match.seats[role], move) for role, move in made.items()}
        await match.play({role: made[role].action if role in made else "" for role in roles})
        for role, move in made.items():
            self._turns[role] += [*move.asides, turns[role]]
        self._unjudged.update(made)
        self._clock += 1
        self._settle()

    def episode(self, seed: int, ending: Termination, error: str | None = None) -> Episode:
        seats = {role: seat for role, seat in self._match.seats.items() if seat.has_view}
        trajectories = [self._trajectory(seat) for seat in seats.values()]
        own = [t for t in trajectories if not t.player]
        shown = seats[own[0].agent] if own else None
        episode = Episode(
            task=self._match.task,
            seed=seed,
            trajectories=tuple(trajectories),
            termination=ending,
            error=error,
            source=next((seat.info["source"] for seat in seats.values()), ""),
            task_type=shown.task_type if shown else "",
            instruction=shown.info["instruction"] if shown else "",
            last_observation=shown.observation if shown else "",
        )
        score = fmean(t.score or 0.0 for t in own) if own else 0.0
        return replace(episode, score=score, success=bool(own) and all(t.success for t in own))

    async def _move(self, role: str, seed: int) -> Move | None:
        """None once the policy's prompt is too long. Ending there would let it escape a loss."""
        turns = self._turns[role]
        (name, player) = self._seated[role]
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
        return replace(move.as_turn(seat.observation, seat.image, seat.info), clock=self._clock)

    def _settle(self) -> None:
        now = self._match.round
        self.was_truncated |= not now.acting and not all(now.left.values())
        self._present |= {*now.views, *now.rewards} & self._turns.keys()
        shared = sum(now.rewards.values()) / len(self._present)
        for role in self._present:
            turns = self._turns[role]
            self._owed[role] += shared if self._as_team else now.rewards.get(role, 0.0)
            if turns:
                turns[-1] = replace(turns[-1], reward=turns[-1].reward + self._owed[role])
                self._owed[role] = 0.0
            if role in self._unjudged and role in now.views:  # its info is now about that move
                self._unjudged.remove(role)
                turns[-1] = replace(turns[-1], valid=self._match.seats[role].info["valid"])

    def _trajectory(self, seat: SeatSession) -> Trajectory:
        """Only the policy's turns keep their tokens, so no other's can be trained on."""
        name = self._seated[seat.role].name
        turns = self._turns[seat.role]
        judges = [s for s in self._match.seats.values() if s.has_view] if self._as_team else [seat]
        return Trajectory(
            tuple(replace(turn, tokens=None) for turn in turns) if name else tuple(turns),
            seat.role,
            seat.info["anchor"],
            player=name,
            score=fmean(judge.info["score"] for judge in judges),
            success=any(judge.info["success"] for judge in judges),
        )
