"""The state of a running episode, which workflows advance turn by turn, and some fork."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from envhub.agents.players.player import Move, Player
from envhub.agents.prompting.formats import joined
from envhub.agents.records.episodes import Episode, Termination, Trajectory, Turn, moves_among
from envhub.agents.runtime.failures import ended_by, ending_of
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.sampler import PromptTooLong
from envhub.agents.sampling.seeds import derive_seed
from envhub.errors import EnvHubError, Failure, Fault


@dataclass
class RolloutState:
    """A session and its turns so far. `termination` is None until it has ended.

    Attributes:
        in_tree: Whether turns get a `node`, as forks will share them.
        cause: The error that ended it, if one did.
    """

    session: Session
    in_tree: bool = False
    turns: list[Turn] = field(default_factory=list)
    termination: Termination | None = None
    cause: EnvHubError | None = None

    @property
    def moves(self) -> int:
        """How many turns have acted in the environment."""
        return len(moves_among(self.turns))

    @property
    def score(self) -> float:
        """The score so far, or 0 after a failure."""
        return 0.0 if isinstance(self.cause, Failure) else self.session.info["score"]

    async def advance(self, player: Player, seed: int) -> None:
        """Play one turn. A failure or a fault ends the rollout, and is not raised."""
        seed = derive_seed(seed, len(self.turns))
        session = self.session
        try:
            move = await player.act(session, self.turns, seed)
            added = [*move.asides, await self._carry_out(move)]
        except (PromptTooLong, Failure, Fault) as error:
            self.stop(error)
        else:
            if self.in_tree:
                added = [replace(t, node=derive_seed(seed, n)) for n, t in enumerate(added)]
            self.turns += added

    async def finish(self, player: Player, seed: int) -> None:
        """Play until the episode ends."""
        while not self.termination:
            await self.advance(player, seed)

    async def step(self, action: str) -> float:
        """Act, and note whether that ended the episode. Returns the reward."""
        reward, terminated, truncated = await self.session.step(action)
        if self.session.failure:
            self.stop(self.session.failure)
        elif terminated or truncated:
            self.termination = "done" if terminated else "turn_limit"
        return reward

    def stop(self, cause: EnvHubError) -> None:
        """End the episode because of an error."""
        self.termination = ending_of(cause)
        self.cause = cause

    def raise_any_fault(self) -> None:
        """Raise the fault that ended the episode, if one did."""
        if isinstance(self.cause, Fault):
            raise self.cause

    async def fork(self) -> Self:
        """A copy that continues independently."""
        return replace(self, session=await self.session.fork(), turns=[*self.turns])

    def episode(self, seed: int, agent: str = "agent", **fields: Any) -> Episode:
        """The record of the episode. If it has not ended, its termination is `budget`.

        `fields` are further fields of `Episode`. They may replace its `trajectories`.
        """
        session = self.session
        info = session.info
        fields.setdefault("trajectories", (Trajectory(tuple(self.turns), agent, info["anchor"]),))
        episode = Episode(
            task=session.task,
            seed=seed,
            termination=self.termination or "budget",
            source=info["source"],
            task_type=session.task_type,
            instruction=info["instruction"],
            last_observation=session.observation,
            submission=session.submission,
            score=info["score"],
            success=info["success"],
            error=str(self.cause) if self.cause else None,
            **fields,
        )
        return ended_by(self.cause, episode) if isinstance(self.cause, Failure | Fault) else episode

    async def _carry_out(self, move: Move) -> Turn:
        """Play the move's actions. It stops at an invalid action, unless they are tool calls."""
        session = self.session
        before = session.observation, session.image, session.info
        taken = list[str]()
        results = list[str]()
        total = 0.0
        valid = True
        for action in (move.action, *move.then):
            reward = await self.step(action)
            taken.append(action)
            results.append(session.observation)
            total += reward
            valid = valid and session.info["valid"]
            if self.termination or not (valid or session.returns_results):
                break
        if session.returns_results and len(results) > 1:
            session.observation = "\n\n".join(f"({n}) {r}" for n, r in enumerate(results, 1))
        else:
            results.clear()
        return move.as_turn(
            *before,
            action=joined(taken),
            reward=total,
            valid=valid,
            results=tuple(results),
            info=session.take_info(),
        )
