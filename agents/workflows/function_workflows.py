"""Workflows that are async functions, in which several named agents can take part."""

import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envhub.actions import as_pattern
from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Episode, Task, Trajectory, Turn, moves_among
from envhub.agents.records.messages import Message, digest
from envhub.agents.records.model_calls import Constraint
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.failures import ended_by
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import together
from envhub.agents.sampling.sampler import PromptTooLong, Request, Sampler, after_reasoning, chat_of
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.scoring.judges import Case, Judge
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.blame import blame
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, check_count, require_finite
from envhub.templates import check_template


class Run:
    """One episode of a `FunctionWorkflow`. Every call of a model goes through it, and is recorded.

    Attributes:
        session: An instance of the environment, at the task's start until `act` is called.
    """

    def __init__(self, workflow: EnvWorkflow, session: Session, seed: int) -> None:
        self.session = session
        self._workflow = workflow
        self._seed = seed
        self._main = RolloutState(session)
        self._calls = Counter[str]()
        self._spoken = dict[str, list[Turn]]()
        self._credited = set[str]()
        self._played: dict[int, Sequence[Trajectory]] = {}
        self._players: dict[str, str] = {}  # empty once the policy has spoken under a name

    @property
    def instruction(self) -> str:
        return self.session.info["instruction"]

    @property
    def ended(self) -> bool:
        """Whether `act` has ended the episode."""
        return self._main.termination is not None

    async def ask(
        self,
        name: str,
        prompt: str | Sequence[Message],
        *,
        choices: Sequence[str] = (),
        sampler: Sampler | None = None,
    ) -> str:
        """The reply of the agent `name`, as a turn of its trajectory.

        Args:
            choices: The well-formed replies. With the agent's `constrain`, no other is sampled.
            sampler: Another model than the player's. RL never trains on its turns. Under a name of
                its own, they stay out of data sets too.
        """
        player = self._workflow.player
        if not (sampler or isinstance(player, ModelPlayer)):
            raise ConfigError(f"this workflow asks a model as {name!r}, and the player is a script")
        settings = player.agent if isinstance(player, ModelPlayer) else Agent()
        messages = (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
        turns = self._spoken.setdefault(name, [])
        patterns = tuple(map(as_pattern, choices)) if settings.constrain and not sampler else ()
        request = Request(
            messages=messages,
            **settings.sampling,
            max_prompt_tokens=None if sampler else settings.max_prompt_tokens,
            constraint=Constraint(patterns, settings.local_max_tokens) if patterns else None,
            seed=self._next_seed(name),
            earlier=turns[-1].tokens if turns else None,
            task=self.session.task,
            role=name,
        )
        try:
            reply = await current_episode().sample(sampler or player.sampler, request)  # type: ignore[attr-defined]
        except Failure as error:
            if sampler:
                raise Fault(f"the model of {name!r} failed: {error}") from error
            raise
        text = after_reasoning(reply.text)
        turn = Turn(
            observation=messages[-1].content,
            anchor=digest(messages),
            actions=tuple(choices),
            reply=reply.text,
            action=text,
            reward=0.0,
            finish_reason=reply.finish_reason,
            well_formed=not choices or text in choices,
            tokens=None if sampler else reply.tokens,
            chat=chat_of(request, reply, turns),
        )
        turns.append(turn)
        self._players[name] = self._players.get(name, "model") if sampler else ""
        return text

    async def act(self, name: str, action: str) -> str:
        """Step the session, and return what it shows. The reward goes to `name`'s last turn."""
        self._turn_to_credit(name)
        if self.ended:
            raise ConfigError("the workflow acts after the episode's end: check run.ended")
        reward = await self._main.step(action)
        turn = replace(self._turn_to_credit(name), action=action, valid=self.session.info["valid"])
        self._spoken[name][-1] = replace(turn, reward=turn.reward + reward)
        return self.session.observation

    def reward(self, name: str, value: float) -> None:
        """Add to the reward of `name`'s last turn."""
        turn = self._turn_to_credit(name)
        self._spoken[name][-1] = replace(turn, reward=turn.reward + _finite("reward", value))

    async def play(self, name: str, agent: Agent | None = None) -> Episode:
        """The player, as `name`, plays the task in an instance of its own, for its rewards."""
        workflow = self._workflow
        seed = self._next_seed(name)
        number = len(self._played)
        player = workflow.player
        self._played[number] = ()
        if agent and isinstance(player, ModelPlayer):
            player = replace(player, agent=agent)
        async with workflow.envs.session(self.session.task) as session:
            session.role = name
            await (play := RolloutState(session)).finish(player, seed)
        play.raise_any_fault()
        episode = play.episode(seed, name)
        self._played[number] = episode.trajectories
        return workflow.remembered(session, episode)

    async def _record(self, function: Callable[["Run"], Awaitable[Any]]) -> Episode:
        """Call the workflow's function, and sum up what it did."""
        current_episode().so_far = lambda: self._with_all_turns(self._main.episode(self._seed))
        result = None
        try:
            result = await function(self)
        except (PromptTooLong, Failure) as error:
            self._main.stop(error)
        except EnvHubError:
            raise
        except Exception as error:
            self._main.stop(blame("the workflow", error))
        self._main.termination = self._main.termination or "done"
        if isinstance(cause := self._main.cause, Failure | Fault):
            return ended_by(cause, self._with_all_turns(self._main.episode(self._seed)))
        episode = result if isinstance(result, Episode) else self._main.episode(self._seed)
        if not isinstance(result, Episode | None):
            if not 0 <= (score := _finite("score", result)) <= 1:
                raise Fault(f"the workflow gave the score {score}, which is not from 0 to 1")
            episode = replace(episode, score=score, success=score == 1)
        for name in [n for n, turns in self._spoken.items() if turns and n not in self._credited]:
            self.reward(name, episode.score or 0.0)
        return self._with_all_turns(episode)

    def _with_all_turns(self, episode: Episode) -> Episode:
        played = [t for trajectories in self._played.values() for t in trajectories]
        spoken = [
            Trajectory(tuple(turns), name, player=self._players.get(name, ""))
            for name, turns in self._spoken.items()
        ]
        trajectories = tuple(t for t in (*played, *spoken) if t.turns)
        return replace(episode, seed=self._seed, trajectories=trajectories)

    def _next_seed(self, name: str) -> int:
        self._calls[name] += 1
        return derive_seed(self._seed, name, self._calls[name])

    def _turn_to_credit(self, name: str) -> Turn:
        if not self._spoken.get(name):
            raise ConfigError(f"the workflow credits {name!r}, whom it has not asked anything")
        self._credited.add(name)
        return self._spoken[name][-1]


@dataclass(frozen=True)
class FunctionWorkflow(EnvWorkflow):
    """Your own workflow.

    Args:
        function: An async function of a `Run`. It returns a score from 0 to 1; an `Episode` that
            it played, whose outcome then counts; or None for the session's own outcome.
    """

    envs: EnvPool
    player: Player
    function: Callable[[Run], Any]

    def __post_init__(self) -> None:
        if inspect.isfunction(self.function) and not inspect.iscoroutinefunction(self.function):
            raise ConfigError(f"the workflow {self.function.__name__} must be an `async def`")

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            return await Run(self, session, seed)._record(self.function)


@dataclass(frozen=True)
class SolverJudge(EnvWorkflow):
    """Solvers each play the task. A judge sees their actions, but no outcome, and picks one.

    Each solver earns its own rewards, and the judge the score of its pick.

    Args:
        solvers: How many there are.
        prompt: The judge's: a template with `{instruction}`, `{solutions}` and `{count}`.
        judge: Scores each solution, in place of the model. Nothing then learns to judge.
    """

    envs: EnvPool
    player: Player
    solvers: int = 2
    prompt: str = (
        "The task:\n{instruction}\n\nAttempts at it:\n{solutions}\n\n"
        "Which is best? Reply with its number, from 1 to {count}, and nothing else."
    )
    judge: Judge | None = None

    def __post_init__(self) -> None:
        check_count("solvers", self.solvers, 2)
        check_template("the judge's prompt", self.prompt, ("instruction", "solutions", "count"))

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            return await Run(self, session, seed)._record(self._solve)

    async def _solve(self, run: Run) -> Episode:
        tries = await together(run.play("solver") for _ in range(self.solvers))
        works = ["; ".join(t.action for t in moves_among(episode.turns)) for episode in tries]
        if self.judge:
            scores = await together(self.judge.score(Case(run.instruction, w)) for w in works)
            return tries[scores.index(max(scores))]
        by_number = {str(number): episode for number, episode in enumerate(tries, 1)}
        solutions = "\n".join(f"{n}. {work}" for n, work in zip(by_number, works, strict=True))
        prompt = self.prompt.format(
            instruction=run.instruction, solutions=solutions, count=len(tries)
        )
        reply = await run.ask("judge", prompt, choices=[*by_number])
        named = by_number.keys() & re.findall(r"\d+", reply)
        pick = by_number[named.pop()] if len(named) == 1 else None
        run.reward("judge", (pick.score or 0.0) if pick else 0.0)
        return pick or tries[0]


def _finite(name: str, value: Any) -> float:
    return require_finite(name, value, giver="the workflow")
