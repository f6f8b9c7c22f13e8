"""Workflows that are async functions, in which several named agents can take part."""

import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from annotated_types import Ge

from envhub.actions import as_pattern
from envhub.agents.players.player import ModelPlayer, Player
from envhub.agents.prompting.agent import Agent
from envhub.agents.records.episodes import Episode, Task, Trajectory, Turn, moves_among
from envhub.agents.records.messages import Message, digest
from envhub.agents.records.model_calls import Constraint
from envhub.agents.runtime.episode_context import current_episode
from envhub.agents.runtime.pool import EnvPool
from envhub.agents.runtime.session import Session
from envhub.agents.sampling.event_loops import together
from envhub.agents.sampling.reply_parts import parts_of
from envhub.agents.sampling.sampler import PromptTooLong, Request, Sampler, chat_of
from envhub.agents.sampling.seeds import derive_seed
from envhub.agents.scoring.judges import Case, Judge
from envhub.agents.workflows.env_workflows import EnvWorkflow
from envhub.agents.workflows.rollout_state import RolloutState
from envhub.errors import ConfigError, EnvHubError, Failure, Fault, blame, require_finite
from envhub.own_info import merged
from envhub.validation import check_template, validated


class Run:
    """One episode of a `FunctionWorkflow`. Every model call goes through it, and is recorded.

    Each named agent gets its own trajectory. An agent that is never named in `act` or `reward`
    earns the episode's score.

    Attributes:
        session: An instance of the environment, at the task's start until `act` is called.
    """

    def __init__(self, workflow: EnvWorkflow, session: Session, seed: int) -> None:
        self.session = session
        self._workflow = workflow
        self._seed = seed
        self._state = RolloutState(session)
        self._calls = Counter[str]()
        self._turns = dict[str, list[Turn]]()
        self._credited = set[str]()
        self._played: dict[int, Sequence[Trajectory]] = {}
        self._players: dict[str, str] = {}  # empty once the policy has spoken under a name

    @property
    def instruction(self) -> str:
        """The task in words."""
        return self.session.info["instruction"]

    @property
    def ended(self) -> bool:
        """Whether `act` has ended the episode."""
        return self._state.termination is not None

    async def ask(
        self,
        name: str,
        prompt: str | Sequence[Message],
        *,
        choices: Sequence[str] = (),
        sampler: Sampler | None = None,
    ) -> str:
        """Sample a reply, and return it without any reasoning.

        Args:
            name: The agent in whose trajectory the reply is a turn.
            prompt: A user message, or a whole chat.
            choices: The well-formed replies. With the agent's `constrain`, no other is sampled.
            sampler: Another model than the player's. RL never trains on its turns. Under a name of
                its own, they stay out of datasets too.
        """
        player = self._workflow.player
        model = sampler or (player.sampler if isinstance(player, ModelPlayer) else None)
        if model is None:
            raise ConfigError(f"this workflow asks a model as {name!r}, and the player is a script")
        agent = player.agent if isinstance(player, ModelPlayer) else Agent()
        messages = (Message("user", prompt),) if isinstance(prompt, str) else tuple(prompt)
        turns = self._turns.setdefault(name, [])
        patterns = tuple(map(as_pattern, choices)) if agent.constrain and not sampler else ()
        request = Request(
            messages=messages,
            **agent.sampling,
            max_prompt_tokens=None if sampler else agent.max_prompt_tokens,
            constraint=Constraint(patterns, agent.local_max_tokens) if patterns else None,
            seed=self._next_seed(name),
            earlier=turns[-1].tokens if turns else None,
            task=self.session.task,
            role=name,
        )
        if sampler:  # the options are for the player's own template
            request = replace(request, chat_template_kwargs=None)
        try:
            reply = await current_episode().sample(model, request)
        except Failure as error:
            if sampler:
                raise Fault(f"the model of {name!r} failed: {error}") from error
            raise
        parts = parts_of(reply.message)
        text = parts.text
        turn = Turn(
            observation=messages[-1].content,
            anchor=digest(messages),
            actions=tuple(choices),
            reply=reply.text,
            action=text,
            reward=0.0,
            finish_reason=reply.finish_reason,
            well_formed=text in choices if choices else not parts.cut_off,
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
        reward = await self._state.step(action)
        turn = replace(self._turn_to_credit(name), action=action, valid=self.session.info["valid"])
        info = merged(turn.info, self.session.take_info())
        self._turns[name][-1] = replace(turn, reward=turn.reward + reward, info=info)
        return self.session.observation

    def reward(self, name: str, value: float) -> None:
        """Add to the reward of `name`'s last turn."""
        turn = self._turn_to_credit(name)
        reward = require_finite("reward", value, giver="the workflow")
        self._turns[name][-1] = replace(turn, reward=turn.reward + reward)

    async def play(self, name: str, agent: Agent | None = None) -> Episode:
        """Play the whole task as `name` in a separate instance, and return that episode.

        `agent` replaces the player's prompts. The turns earn that instance's rewards.
        """
        workflow = self._workflow
        seed = self._next_seed(name)
        number = len(self._played)
        player = workflow.player
        self._played[number] = ()
        if agent and isinstance(player, ModelPlayer):
            player = replace(player, agent=agent)
        async with workflow.envs.session(self.session.task) as session:
            session.role = name
            state = RolloutState(session)
            await state.finish(player, seed)
        state.raise_any_fault()
        episode = state.episode(seed, name)
        self._played[number] = episode.trajectories
        return workflow.remembered(session, episode)

    async def _record(self, function: Callable[["Run"], Awaitable[Any]]) -> Episode:
        """Call the workflow's function, and sum up what it did."""
        current_episode().so_far = self._episode
        result = None
        try:
            result = await function(self)
        except (PromptTooLong, Failure) as error:
            self._state.stop(error)
        except EnvHubError:
            raise
        except Exception as error:
            self._state.stop(blame("the workflow", error))
        self._state.termination = self._state.termination or "done"
        if isinstance(self._state.cause, Failure | Fault):
            return self._episode()
        episode = result if isinstance(result, Episode) else self._episode()
        if not isinstance(result, Episode | None):
            score = require_finite("score", result, giver="the workflow")
            if not 0 <= score <= 1:
                raise Fault(f"the workflow gave the score {score}, which is not from 0 to 1")
            episode = replace(episode, score=score, success=score == 1)
        for name in [n for n, turns in self._turns.items() if turns and n not in self._credited]:
            self.reward(name, episode.score or 0.0)
        return replace(episode, seed=self._seed, trajectories=self._trajectories())

    def _episode(self) -> Episode:
        return self._state.episode(self._seed, trajectories=self._trajectories())

    def _trajectories(self) -> tuple[Trajectory, ...]:
        played = [t for trajectories in self._played.values() for t in trajectories]
        asked = [
            Trajectory(tuple(turns), name, player=self._players.get(name, ""))
            for name, turns in self._turns.items()
        ]
        return tuple(t for t in (*played, *asked) if t.turns)

    def _next_seed(self, name: str) -> int:
        self._calls[name] += 1
        return derive_seed(self._seed, name, self._calls[name])

    def _turn_to_credit(self, name: str) -> Turn:
        if not self._turns.get(name):
            raise ConfigError(
                f"{name!r} has no turn to reward yet: call run.ask({name!r}, ...) first"
            )
        self._credited.add(name)
        return self._turns[name][-1]


@dataclass(frozen=True)
class FunctionWorkflow(EnvWorkflow):
    """The workflow that runs your own async function for each episode.

    Attributes:
        function: An async function of a `Run`. It returns a score from 0 to 1; an `Episode` that it
            played, whose outcome then counts; or None for the session's own outcome.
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
@validated
class SolverJudge(EnvWorkflow):
    """The workflow in which several solvers attempt the task, and a judge picks one attempt.

    Each solver earns its own rewards, and the judge earns the score of its pick. The judge sees
    only the solvers' actions. An outcome or a reference answer would let it inflate the score.

    Attributes:
        solvers: How many solvers there are.
        prompt: The judge's template, with `{instruction}`, `{solutions}` and `{count}`.
        judge: Scores each attempt in place of the policy. Nothing then learns to judge.
    """

    envs: EnvPool
    player: Player
    solvers: Annotated[int, Ge(2)] = 2
    prompt: str = (
        "The task:\n{instruction}\n\nAttempts at it:\n{solutions}\n\n"
        "Which is best? Reply with its number, from 1 to {count}, and nothing else."
    )
    judge: Judge | None = None

    def __post_init__(self) -> None:
        check_template("the judge's prompt", self.prompt, ("instruction", "solutions", "count"))

    async def __call__(self, task: Task, seed: int) -> Episode:
        async with self.envs.session(task) as session:
            return await Run(self, session, seed)._record(self._solve)

    async def _solve(self, run: Run) -> Episode:
        attempts = await together(run.play("solver") for _ in range(self.solvers))
        answers = ["; ".join(t.action for t in moves_among(episode.turns)) for episode in attempts]
        if self.judge:
            scores = await together(self.judge.score(Case(run.instruction, a)) for a in answers)
            return attempts[scores.index(max(scores))]
        by_number = {str(number): episode for number, episode in enumerate(attempts, 1)}
        solutions = "\n".join(f"{number}. {answer}" for number, answer in enumerate(answers, 1))
        prompt = self.prompt.format(
            instruction=run.instruction, solutions=solutions, count=self.solvers
        )
        reply = await run.ask("judge", prompt, choices=list(by_number))
        named = by_number.keys() & re.findall(r"\d+", reply)
        pick = by_number[named.pop()] if len(named) == 1 else None
        run.reward("judge", (pick.score or 0.0) if pick else 0.0)
        return pick or attempts[0]
