"""An environment from a file of tasks, plain functions and a reward function."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from envhub.contract import Split
from envhub.errors import ConfigError
from envhub.io.shared_file import as_long_list
from envhub.registry.plugins import release
from envhub.tools.conversations.env import ConversationEnv
from envhub.tools.conversations.users import CONVERSATION_STEPS, HasModel, UserSetting, as_user
from envhub.tools.env import RewardFunction, Servers, ToolEnv
from envhub.tools.functions import Tool, tool
from envhub.tools.hooks import Function, find_function, find_reward
from envhub.tools.matching import exact_match
from envhub.tools.state.fixture import Fixture
from envhub.tools.task_rows import ConversationRows, QuestionRows
from envhub.tools.tasks import Files, open_tasks
from envhub.validation import PositiveInt, check, parse, validated

_STEPS = 10


@validated
def register_task(
    env_id: str,
    *,
    tasks: Files | Sequence[Mapping[str, Any]],
    tools: Iterable[Tool | Callable[..., Any]] = (),
    reward: RewardFunction = exact_match,
    setup: Function | None = None,
    teardown: Function | None = None,
    user: UserSetting | None = None,
    prompt: str | None = None,
    guide: str | None = None,
    mcp_servers: Servers = (),
    max_steps: PositiveInt | None = None,
    max_result_chars: int = 4_000,
    forkable: bool = False,
) -> None:
    """Register an environment.

    `gym.make` can replace `tasks`, `setup`, `teardown`, `user`, `prompt`, `guide` and
    `mcp_servers`. Its argument `judge` replaces `reward`.

    Args:
        env_id: Such as `Stock-v0`.
        tasks: A JSONL, JSON, CSV or Parquet file; a folder of them; a file for each split; or rows.
        tools: Typed functions, or `Tool`s.
        reward: From an `Attempt` to a number, where 1 is success. It may be async, or a `Judge`.
        setup: Gets each episode's `Attempt` first, and fills its `state` or returns a dict for it.
            It may be async.
        teardown: Gets the `Attempt` last, to release what `setup` made. It may be async.
        user: Makes each task a conversation. It is `"script"` for the lines in each row's `script`,
            a list of lines, a function from messages to text, or a `ModelUser`.
        prompt: A template over the columns. By default, the question's column.
        guide: What the agent is told besides the tools' descriptions. By default, two sentences.
        mcp_servers: Servers whose tools are offered too.
        max_steps: The limit on calls and messages. By default 10, or 50 with a user.
        max_result_chars: The middle of a longer result is left out.
        forkable: Promise that the tools keep no state but the attempt's, so that search and
            branching can copy an episode. With `mcp_servers` or `teardown`, none can be copied.
    """
    check("reward", reward, Callable)
    own_reward = find_reward("reward", reward)
    tools = parse(list[Any], tools, "tools", error=ConfigError)
    tools = [entry if isinstance(entry, Tool) else tool(entry) for entry in tools]
    if isinstance(tasks, str | os.PathLike):  # the process may change its folder later
        tasks = Path(tasks).expanduser().absolute()
    elif isinstance(tasks, Iterator):
        tasks = [*tasks]
    tasks = as_long_list(tasks)

    # A closure, since Gymnasium makes deep copies of registered arguments.
    def make(
        split: Split = "train",
        tasks: Files | Sequence[Mapping[str, Any]] = tasks,
        setup: Function | None = setup,
        teardown: Function | None = teardown,
        user: UserSetting | None = user,
        prompt: str | None = prompt,
        guide: str | None = guide,
        mcp_servers: Servers = mcp_servers,
        judge: Any = None,
    ) -> ToolEnv:
        reward = own_reward if judge is None else find_reward("judge", judge)
        settings: dict[str, Any] = {
            "fixture": Fixture(find_function("setup", setup), find_function("teardown", teardown)),
            "mcp_servers": mcp_servers,
            "max_result_chars": max_result_chars,
        }
        needs_answer = reward is exact_match
        if user is None:
            rows = open_tasks(tasks, QuestionRows(prompt, needs_answer).layout, env_id)
            env = ToolEnv(split, rows, tools, reward, **settings)
        else:
            player = None if user == "script" else as_user(user)
            needed = "scenario" if isinstance(player, HasModel) else None
            prepare = ConversationRows(prompt, needs_answer, "script" if player is None else needed)
            rows = open_tasks(tasks, prepare.layout, env_id)
            env = ConversationEnv(split, rows, tools, reward, player, **settings)
        if guide is not None:
            env.guide = guide
        env.threaded |= judge is not None  # its model is then loaded only once
        env.forkable = forkable and not (mcp_servers or teardown)
        return env

    vars(make)["row_arguments"] = ("tasks",)
    release(env_id)
    max_steps = max_steps or (_STEPS if user is None else CONVERSATION_STEPS)
    try:
        gym.register(env_id, make, max_episode_steps=max_steps)  # type: ignore[arg-type]
    except gym.error.Error as error:
        raise ConfigError(f"can't register {env_id!r}: write an id like Stock-v0") from error
