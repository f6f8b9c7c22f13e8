import asyncio
import base64
import io
from functools import partial

import gymnasium as gym
import numpy as np
import PIL.Image
import pytest

import envhub
from envhub import ConfigError
from envhub.agents import (
    Agent,
    EnvPool,
    ExpertPlayer,
    FunctionWorkflow,
    LengthPenalty,
    ModelJudge,
    MultiTurn,
    Reply,
    RolloutEngine,
    RuleJudge,
    SingleTurn,
    SolverJudge,
    as_text,
)
from envhub.agents.scoring.rewards import apply_rewards
from envhub.integrations.openai import OpenAISampler
from tests.support.scripts import Script, play
from tests.support.servers import serving
from tests.support.sums import SUMS
from tests.support.toys import make_turn


def rewards(episode):
    return [(trajectory.agent, trajectory.reward) for trajectory in episode.trajectories]


async def draft_and_check(run):
    draft = await run.ask("writer", run.instruction)
    final = await run.ask("checker", f"{run.instruction} A draft says {draft}.")
    await run.act("checker", f"answer[{final}]")
    run.reward("writer", float(draft == final))


def test_a_function_with_named_agents():
    workflow = partial(FunctionWorkflow, function=draft_and_check)
    episode = play(SUMS, Script("5", "2"), Agent(), workflow)
    assert rewards(episode) == [("writer", 0), ("checker", 1)]
    assert (episode.score, episode.termination) == (1, "done")
    assert "A draft says 5.\nchecker> answer[2]" in as_text(episode)
    cut_short = play(SUMS, Script("5"), Agent(), workflow)
    assert (cut_short.termination, rewards(cut_short)) == ("prompt_limit", [("writer", 0)])


def test_a_second_model_is_neither_rewarded_nor_the_policys_own():
    async def consult(run):
        advice = await run.ask("critic", run.instruction, sampler=Script("2"))
        await run.act("solver", f"answer[{await run.ask('solver', advice)}]")

    reply = Reply("2", tokens=make_turn().tokens)
    episode = play(SUMS, Script(reply), Agent(), partial(FunctionWorkflow, function=consult))
    [solver] = apply_rewards(episode, [LengthPenalty(limit=1)]).own
    assert (solver.agent, solver.reward, len(episode.trajectories)) == ("solver", -1, 2)


@pytest.mark.parametrize(
    ("fates", "termination", "score", "told"),
    [
        ([ConnectionError(), envhub.Fault(), 0.5], "done", 0.5, None),
        ([ConnectionError()] * 3, "fault", None, "ConnectionError"),
        ([KeyError(), 1], "error", 0, "KeyError"),
        (["hang", 1], "timeout", 0, "took over"),
        ([float("nan")] * 3, "fault", None, "the workflow gave the score nan"),
    ],
)
def test_a_function_is_retried_only_after_a_fault(fates, termination, score, told):
    waiting = iter(fates)

    async def flaky(run):
        if (fate := next(waiting)) == "hang":
            await asyncio.Event().wait()
        if isinstance(fate, Exception):
            raise fate
        return fate

    envs = EnvPool(SUMS, isolation="inline")
    workflow = FunctionWorkflow(envs, ExpertPlayer(), flaky)
    [episode] = RolloutEngine(timeout=0.3).run(workflow, [envs.task(0)])[0].episodes
    assert (episode.termination, episode.score) == (termination, score)
    assert told is None or told in episode.error
    with pytest.raises(ConfigError, match="async def"):
        FunctionWorkflow(envs, ExpertPlayer(), lambda run: 1)


@pytest.mark.parametrize(
    ("verdict", "score", "earned"), [("2", 1, 1), ("1", 0, 0), ("Not 1, so 2", 0, 0)]
)
def test_solvers_earn_their_own_rewards_and_the_judge_that_of_its_pick(verdict, score, earned):
    script = Script("answer[9]", "answer[2]", verdict)
    episode = play(SUMS, script, Agent(), SolverJudge)
    assert rewards(episode) == [("solver", 0), ("solver", 1), ("judge", earned)]
    assert episode.score == score
    assert "1. answer[9]\n2. answer[2]\n" in script.requests[-1].messages[0].content


def test_solvers_get_workers_even_where_there_is_one_and_a_rule_can_pick():
    judge = RuleJudge(lambda case: "[2]" in case.answer)
    workflow = partial(SolverJudge, judge=judge)
    episode = play(
        SUMS,
        Script("answer[9]", "answer[2]"),
        Agent(),
        workflow,
        isolation="process",
        max_workers=1,
    )
    assert (episode.success, len(episode.trajectories)) == (True, 2)


def test_a_model_judges_the_episode_with_its_picture():
    parts = []

    def respond(handler):
        parts.extend(handler.body["messages"][0]["content"])
        handler.send_chat("A score: 2 would be harsh.\n**Score:** 7/10")

    envs = EnvPool("envhub/Sokoban-v0", {"render_mode": "rgb_array"})
    with serving(respond) as url:
        workflow = MultiTurn(envs, ExpertPlayer(), ModelJudge(OpenAISampler(url, "any")))
        [episode] = RolloutEngine().run(workflow, [envs.task(0)])[0].episodes
    assert (episode.score, episode.success, rewards(episode)) == (0.7, False, [("agent", 0.7)])
    env = gym.make("envhub/Sokoban-v0", render_mode="rgb_array")
    env.reset(options={"task": episode.task.id})
    for turn in episode.turns:
        env.step(turn.action)
    sent = base64.b64decode(parts[0]["image_url"]["url"].removeprefix("data:image/png;base64,"))
    assert np.array_equal(PIL.Image.open(io.BytesIO(sent)), env.render())
    assert episode.instruction in parts[1]["text"]


@pytest.mark.parametrize(("answer", "score"), [("2", 1), ("9", 0)])
@pytest.mark.parametrize("workflow", [MultiTurn, SingleTurn])
def test_the_judge_of_an_episode_gets_the_tasks_answer_as_its_reference(workflow, answer, score):
    judge = RuleJudge(lambda case: f"answer[{case.reference}]" in case.answer)
    script = Script(answer if workflow is SingleTurn else f"answer[{answer}]")
    assert play(SUMS, script, Agent(), partial(workflow, judge=judge)).score == score


def test_the_judge_that_picks_a_solver_is_not_told_the_answer():
    references = []
    judge = RuleJudge(lambda case: references.append(case.reference) or 0)
    play(SUMS, Script("answer[9]", "answer[2]"), Agent(), partial(SolverJudge, judge=judge))
    assert references == ["", ""]


def test_an_agent_that_is_given_no_reward_earns_the_score():
    async def guess(run):
        return float(await run.ask("guesser", "?")) / 4

    episode = play(SUMS, Script("1"), Agent(), partial(FunctionWorkflow, function=guess))
    assert rewards(episode) == [("guesser", 0.25)]
