"""The environment in which an agent serves a customer, and is judged by the database."""

import copy
import hashlib
import os
from typing import Annotated, Any, Literal

from annotated_types import MinLen

from envhub.contract import Split
from envhub.envs.simulated import SimulatedEnv
from envhub.envs.task_types import TaskTypes
from envhub.envs.tau.domains import Domain
from envhub.envs.tau.domains.database import Database
from envhub.envs.tau.domains.toolset import Outcome
from envhub.envs.tau.expert import calls_left
from envhub.envs.tau.generated.source import GeneratedSource
from envhub.envs.tau.official.source import OfficialSource
from envhub.envs.tau.scoring import agent_texts, is_upheld, unsaid
from envhub.envs.tau.task import TaskSource
from envhub.errors import ConfigError
from envhub.tools.attempt import Attempt, TranscriptEntry, said
from envhub.tools.calls import BadCall, Call, check_length, read_step_calls
from envhub.tools.conversations.speech import SPEECH, read_speech
from envhub.tools.conversations.users import STOP, Dialogue, HasModel, UserSetting, as_user
from envhub.tools.hooks import find_reward
from envhub.validation import PositiveInt, validated


class TauEnv(SimulatedEnv):
    """Serve a customer with tools, by a policy. The reward is 0 or 1, when the customer leaves.

    Args:
        split: `train`, `val`, `test` or `all`. The official data has no `val`.
        domain: `retail` or `airline`.
        data_dir: The official data: a checkout of tau2-bench, or `official`. By default, customers
            and tasks are generated.
        user: Who plays the customer: a `ModelUser`, a function from messages to text, or a list of
            lines. By default, each generated task has a script. Official tasks need a user.
        judge: A `Judge`, or a reward function, for the official `nl_assertions`.
        max_errors: The episode is lost when this many tool calls have failed.
        task_types: Which types of task to generate. By default, all.
        all_tools: If false, offer only the tools that those types need, and one that none does.
        guide: What the agent is told, in place of the policy.
    """

    simulated = True
    forkable = True
    returns_results = True
    needs_action_list = False
    _shared = frozenset(
        ("tools", "database", "_tasks", "_user", "_judge", "_tau_task", "_script", "_transcript")
    )

    @validated
    def __init__(
        self,
        *,
        split: Split = "train",
        domain: Domain = "retail",
        data_dir: str | os.PathLike[str] | None = None,
        user: UserSetting | None = None,
        judge: Any = None,
        max_errors: PositiveInt = 10,
        task_types: TaskTypes = None,
        all_tools: Literal[True, False] = True,
        guide: Annotated[str, MinLen(1)] | None = None,
        render_mode: Literal[None] = None,
    ) -> None:
        super().__init__(split)
        self._user = None if user is None else as_user(user)
        self._judge = None if judge is None else find_reward("judge", judge)
        self._max_errors = max_errors
        self._tasks: TaskSource
        if data_dir is None:
            if judge is not None:
                raise ConfigError("generated tasks need no judge: leave it out, or give data_dir")
            self._tasks = GeneratedSource(domain, task_types, all_tools)
        else:
            if task_types is not None or not all_tools:
                raise ConfigError("task_types and all_tools are for generated tasks, not data_dir")
            if user is None:
                raise ConfigError(
                    "official tasks need a model that plays the customer: give --user model=NAME "
                    "endpoint=URL, data.user in a config, or from Python a ModelUser as user"
                )
            self._tasks = OfficialSource(data_dir, domain, has_judge=judge is not None)
        self.source = self._tasks.source + self._departures()
        self.guide = guide or self._tasks.policy
        self.tasks = self._tasks.ids(split)
        schemas = self._tasks.toolset.schemas
        self.tools = (*schemas, SPEECH)
        self._actions = tuple(schema.pattern for schema in self.tools)
        self.simulated = not (callable(self._user) or self._judge)
        self.threaded = isinstance(self._user, HasModel) or self._judge is not None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        task_id = self.choose_task(options)
        self._task = ""  # until the user has spoken, which may fail
        task = self._tau_task = self._tasks.task(task_id)
        self.database = Database(task.tables)
        self._changes = 0
        self._errors = 0
        self._is_over = False
        self._db_reward = 0.0
        self._score = 0.0
        self._script = task.script if self._user is None else None
        if self._script:
            opening = self._script.opening
        else:
            row = {"id": task_id, "user_scenario": task.scenario}
            prompt = task.user_prompt(self._tasks.guidelines)
            self._dialogue = Dialogue(self._user or (), prompt, row)
            opening = self._dialogue.open()
        self._transcript: tuple[TranscriptEntry, ...] = (said("user", opening),)
        self._task = task_id
        return opening, self._info(valid=True)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._require_ready_for(action)
        if self._is_over:
            return "The conversation is over.", 0.0, True, False, self._info(valid=False)
        try:
            observation, valid = self._act(action)
        except BadCall as error:
            observation = f"Error: {error}"
            valid = False
        return observation, self._score, self._is_over, False, self._info(valid)

    def expert_action(self) -> str:
        """Ask for what the customer has not told, make the solution's calls, and report."""
        self._require_reset()
        if self._script and self._script.details and not self._changes:
            return self._script.details[0].question
        if calls := self._calls_left():
            schema = next(s for s in self._tasks.toolset.schemas if s.name == calls[0].name)
            return schema.action(**schema.named(calls[0].arguments))
        facts = unsaid(self._tau_task.must_say, self._transcript)
        return " ".join(["That is done.", *(f"Please note: {fact}." for fact in facts)])

    def expert_is_stuck(self) -> bool:
        self._require_reset()
        return self._calls_left() is None

    @property
    def _attempt(self) -> Attempt:
        """What a judge may know of the episode. Its state is the records that have changed."""
        transcript = copy.deepcopy([*self._transcript])
        state = copy.deepcopy(self.database.changes())
        instruction = transcript[0]["content"]
        answer = ["", *agent_texts(transcript)][-1]
        return Attempt({"id": self._task}, instruction, answer, self._calls(), state, transcript)

    def _act(self, action: str) -> tuple[str, bool]:
        """The observation, and whether the action was valid."""
        check_length(action)
        text = read_speech(action)
        if text is not None:
            return (self._say(text), True) if text.strip() else ("Error: the text is empty.", False)
        outcomes = [self._call(call) for call in read_step_calls(action)]
        self._is_over = self._errors >= self._max_errors
        observation = "\n\n".join(outcome.finished.result for outcome in outcomes)
        return observation, all(outcome.valid for outcome in outcomes)

    def _call(self, call: Call) -> Outcome:
        outcome = self._tasks.toolset.call(call, self.database)
        self._changes += not outcome.db.equals(self.database)
        self.database = outcome.db
        self._errors += outcome.finished.failed
        self._transcript += (outcome.finished.entry,)
        return outcome

    def _say(self, text: str) -> str:
        if self._script:
            answer, self._script = self._script.reply(text, self._changes)
            has_left = STOP in answer
        else:
            answer = self._dialogue.reply(text)
            has_left = self._dialogue.ended
        self._transcript += (said("assistant", text), said("user", answer))
        if has_left:
            self._finish()
        return answer

    def _finish(self) -> None:
        task = self._tau_task
        goal = self._tasks.toolset.play(task.solution, Database(task.tables))
        self._is_over = True
        self._db_reward = float(self.database.equals(goal))
        if (task.checks_db and not self._db_reward) or unsaid(task.must_say, self._transcript):
            return
        judge = self._judge
        verdicts = (is_upheld(claim, self._attempt, judge) for claim in task.assertions if judge)
        self._score = float(all(verdicts))

    def _calls(self) -> list[tuple[Call, str]]:
        """The calls that have succeeded, with their results."""
        done = (e for e in self._transcript if e["role"] == "tool" and not e["failed"])
        return [(Call(entry["name"], entry["arguments"]), entry["content"]) for entry in done]

    def _calls_left(self) -> list[Call] | None:
        played = [call for call, _ in self._calls()]
        return calls_left(self._tau_task, self._tasks.toolset, self.database, played)

    def _departures(self) -> str:
        """What `source` says of the settings that make a score differ from the usual one."""
        is_official = isinstance(self._tasks, OfficialSource)
        notes = {
            ", scripted user": isinstance(self._user, tuple),
            ", own user": callable(self._user) and not is_official,
            f", max_errors {self._max_errors}": self._max_errors != 10,
        }
        return "".join(note for note, applies in notes.items() if applies)

    def _info(self, valid: bool) -> dict[str, Any]:
        task = self._tau_task
        # A script forgets how the agent worded a message, so the wording is no part of the state.
        noticed = [e for e in self._transcript if not self._script or e["role"] != "assistant"]
        state = ascii([noticed, unsaid(task.must_say, self._transcript)])
        return {
            "task": self._task,
            "source": self.source,
            "instruction": self._transcript[0]["content"],
            "actions": () if self._is_over else self._actions,
            "valid": valid,
            "score": self._score,
            "success": self._score == 1,
            "anchor": hashlib.blake2b(state.encode(), digest_size=8).hexdigest(),
            "db_reward": self._db_reward,
            **({"task_type": task.task_type} if task.task_type else {}),
        }
