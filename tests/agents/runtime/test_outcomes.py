"""Scored, failed or faulted: whatever goes wrong in an episode, it never raises a score."""

import asyncio
import itertools
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub import EnvHubError, Failure, Fault, RewardBug
from envhub.agents import (
    Agent,
    EnvPool,
    EnvReward,
    ExpertPlayer,
    FormatReward,
    FunctionWorkflow,
    ModelPlayer,
    MultiAgent,
    MultiTurn,
    RandomPlayer,
    Reply,
    RolloutEngine,
    StepReward,
    summarise,
)
from envhub.agents.scoring.rewards import apply_rewards
from envhub.errors import blame
from envhub.integrations.server import EndpointWorkflow
from envhub.tools import register_task
from tests.support.scripts import Rule, Script, play
from tests.support.toys import Plain, make_episode, make_turn

ROWS = [{"question": f"Say {n}.", "answer": n} for n in range(8)]
UNANSWERED = [{"question": row["question"], "n": row["answer"]} for row in ROWS]
register_task("Whole-v0", tasks=ROWS, reward=lambda a: int(a.answer) == a.task["answer"])
register_task("Blind-v0", tasks=UNANSWERED, reward=lambda a: int(a.answer) == a.task["n"])
register_task("Misspelt-v0", tasks=ROWS, reward=lambda a: a.answer == a.task["anwser"])
register_task("Halves-v0", tasks=[{"question": "?", "answer": 0.5}], reward=lambda a: int(a.answer))


class Touchy(Plain):
    def step(self, action):
        if action == "rude":
            raise Failure("that was rude")
        return "", float(int(action)), action != "1", False, {}


gym.register("Touchy-v0", Touchy)


def a_quarter(request):
    number = int(request.messages[-1].content.strip("Say ."))
    return f"answer[{'no idea' if number % 4 else number}]"


def play_all(env, player, workflow=MultiTurn, isolation="inline", **engine):
    with EnvPool(env, split="all", isolation=isolation) as envs:
        groups = RolloutEngine(**engine).run(workflow(envs, player), envs.sample_tasks(8))
    return [group.episodes[0] for group in groups]


@pytest.mark.parametrize("isolation", ["inline", "process"])
def test_an_answer_that_the_reward_can_not_read_scores_0_and_is_not_retried(isolation):
    sampler = Rule(a_quarter)
    episodes = play_all("Whole-v0", ModelPlayer(sampler), isolation=isolation)
    summary = summarise(episodes)
    assert (summary.success, summary.failures, summary.faults) == (0.25, 6, 0)
    assert len(sampler.requests) == summary.episodes == 8
    failed = next(episode for episode in episodes if episode.failed)
    assert ([turn.reward for turn in failed.turns], failed.score) == ([0], 0)
    assert "raised ValueError" in failed.error


def test_gymnasium_gets_the_reward_0_and_the_cause():
    env = gym.make("Whole-v0")
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step("answer[no idea]")
    assert (reward, terminated, info["success"]) == (0, True, False)
    assert "ValueError" in info["unreadable"]
    assert "unreadable" not in env.reset(seed=0)[1]


def test_a_reward_that_raises_on_every_answer_is_a_bug_unless_it_reads_the_tasks_own():
    clueless = ModelPlayer(Rule(lambda _: "answer[no idea]"))
    assert summarise(play_all("Whole-v0", clueless)).success == 0
    assert summarise(play_all("Blind-v0", ModelPlayer(Rule(a_quarter)))).success == 0.25
    for env in ("Blind-v0", "Misspelt-v0"):
        with pytest.raises(RewardBug, match=r"(?s)no answer could be judged.*Traceback.*<lambda>"):
            summarise(play_all(env, clueless))


@pytest.mark.parametrize("player", [ExpertPlayer(), ModelPlayer(Script("answer[0.5]"))])
def test_a_reward_that_raises_on_the_experts_answer_stops_at_once(player):
    with pytest.raises(RewardBug, match=r"(?s)own answer.*Traceback"):
        play_all("Halves-v0", player)


def test_the_expert_of_a_task_with_tools_finds_the_bug_too():
    register_task("Tooled-v0", tasks=ROWS, tools=[a_tool], reward=lambda a: a.state["seen"])
    with pytest.raises(RewardBug, match=r"(?s)expert's answer.*KeyError"):
        play_all("Tooled-v0", ExpertPlayer())
    assert play("Tooled-v0", Script("answer[0]"), Agent(), split="all").failed


def a_tool() -> str:
    """Do nothing."""
    return ""


def test_an_environment_can_fail_an_episode_which_then_keeps_costs_and_no_gains():
    episode = play("Touchy-v0", Script("1", "rude"), Agent())
    assert (episode.termination, episode.score, episode.error) == ("error", 0, "that was rude")
    assert [(turn.action, turn.reward) for turn in episode.turns] == [("1", 0), ("rude", 0)]
    paid = apply_rewards(episode, [EnvReward(), FormatReward(1), StepReward(-0.25)])
    assert [turn.reward for turn in paid.turns] == [-0.25, -0.25]


def test_a_retry_gives_the_agent_no_second_chance():
    replies = itertools.cycle(["no idea", "2"])
    sampler = Rule(lambda _: next(replies))
    episodes = play_all("Touchy-v0", ModelPlayer(sampler), concurrency=1)
    summary = summarise(episodes)
    assert (summary.success, summary.faults, len(sampler.requests)) == (0.5, 4, 8)


class Stalling(Script):
    async def sample(self, request):
        if not self.replies:
            await asyncio.Event().wait()
        return await super().sample(request)


async def acting(run):
    await run.act("agent", await run.ask("agent", "?"))
    await run.ask("agent", "?")


@pytest.mark.parametrize(
    ("env", "workflow"),
    [
        ("Touchy-v0", MultiTurn),
        ("Touchy-v0", partial(FunctionWorkflow, function=acting)),
        ("envhub/TicTacToe-v0", MultiAgent),
    ],
)
def test_an_episode_that_runs_out_of_time_fails_with_its_turns(env, workflow):
    with EnvPool(env, isolation="inline") as envs:
        made = workflow(envs, ModelPlayer(Stalling("1")))
        [[episode]] = [g.episodes for g in RolloutEngine(timeout=1).run(made, [envs.task(0)])]
    assert (episode.termination, episode.score, episode.failed) == ("timeout", 0, True)
    assert [(turn.reply, turn.reward <= 0) for turn in episode.turns] == [("1", True)]


def own_agent(url, task):
    ask = {"messages": [{"role": "user", "content": task}]}
    reply = httpx.post(f"{url}/chat/completions", json=ask, trust_env=False, timeout=60).json()
    if "no idea" in (text := reply["choices"][0]["message"]["content"]):
        raise RuntimeError("Max turns exceeded")
    return text.strip("answer[]")


def test_a_hosted_agent_that_raises_fails_with_its_turns():
    hosting = partial(EndpointWorkflow, function=own_agent)
    episodes = play_all("Whole-v0", ModelPlayer(Rule(a_quarter)), hosting)
    summary = summarise(episodes)
    assert (summary.success, summary.terminations) == (0.25, {"done": 2, "error": 6})
    assert all(len(episode.turns) == 1 for episode in episodes)


def test_an_agent_that_never_gets_to_a_turn_is_a_bug():
    hosting = partial(EndpointWorkflow, function=lambda url, task: url.missing)
    with pytest.raises(EnvHubError, match=r"(?s)before its first turn.*Traceback"):
        summarise(play_all("Whole-v0", ModelPlayer(Script()), hosting))


def test_an_opponent_that_raises_is_a_fault():
    against = partial(MultiAgent, opponent=lambda observation, info: 1 / 0)
    assert all(e.faulted for e in play_all("envhub/TicTacToe-v0", RandomPlayer(), against))


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


def answered(status):
    error = RuntimeError(status)
    error.response = SimpleNamespace(status_code=status)
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ValueError(), Failure),
        (TimeoutError(), Failure),
        (answered(400), Failure),
        (answered(429), Fault),
        (answered(503), Fault),
        (MemoryError(), Fault),
        (caused_by(httpx.ReadTimeout("")), Fault),
        (ExceptionGroup("", [caused_by(ConnectionResetError())]), Fault),
        (caused_by(Fault()), Fault),
    ],
)
def test_only_a_lost_or_overloaded_service_is_a_fault(error, kind):
    assert type(blame("it", error)) is kind


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.booleans()), min_size=1))
def test_faults_never_raise_a_mean(fates):
    whole = [make_episode(score=float(won), success=won, task_type=kind) for won, kind, _ in fates]
    hit = [
        replace(episode, termination="fault", score=None, success=False) if is_hit else episode
        for episode, (*_, is_hit) in zip(whole, fates, strict=True)
    ]
    spare = make_episode(task_type="a")
    before, after = summarise([*whole, spare]), summarise([*hit, spare])
    assert after.episodes == before.episodes
    assert after.success <= before.success
    assert all(after.task_types[k].score <= own.score for k, own in before.task_types.items())


def test_a_summary_gives_the_share_of_replies_that_were_cut_off():
    episode = play("Touchy-v0", Script(Reply("1", "length"), "1", "1", "2"), Agent())
    assert summarise([episode, make_episode(make_turn())]).cut_off == 0.2
