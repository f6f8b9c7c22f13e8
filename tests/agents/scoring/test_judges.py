import asyncio
from functools import partial

import PIL.Image
import pytest

from envhub.agents import (
    Agent,
    Case,
    EnvPool,
    ModelJudge,
    ModelPlayer,
    MultiTurn,
    Reply,
    RolloutEngine,
    RuleJudge,
)
from envhub.tools import register_task
from tests.support.scripts import Rule, Script, play
from tests.support.sums import SUMS


@pytest.mark.parametrize(
    "judge",
    [
        ModelJudge(Script("Fine work.")),
        ModelJudge(Script("Score: 11")),
        ModelJudge(Script("Score: -3")),
        ModelJudge(Script(Reply("Score: 1", "length"))),
        ModelJudge(Script()),
        RuleJudge(lambda case: 2),
    ],
)
def test_a_judge_that_fails_gives_no_score(judge):
    episode = play(SUMS, Script("answer[2]"), Agent(), partial(MultiTurn, judge=judge))
    assert (episode.termination, episode.score) == ("fault", None)
    assert "the judge" in episode.error


@pytest.mark.parametrize("rule", [lambda case: None, lambda case: int(case.answer)])
def test_a_rule_that_can_not_read_the_answer_fails_the_episode(rule):
    episode = play(SUMS, Script("answer[2]"), Agent(), partial(MultiTurn, judge=RuleJudge(rule)))
    assert (episode.termination, episode.score, episode.turns[0].reward) == ("unreadable", 0, 0)


@pytest.mark.parametrize(
    ("reply", "score"),
    [("Score (0-10): 9", 0.9), ("Score: 7.\nIt could score 10.", 0.7), ("SCORE: 4 out of 5", 0.8)],
)
def test_a_score_as_models_write_it(reply, score):
    assert asyncio.run(ModelJudge(Script(reply)).score(Case("?", "!"))) == score


def test_a_judge_is_a_tasks_reward(tmp_path):
    PIL.Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    (tmp_path / "tasks.csv").write_text("question,target,image\nHow wide?,2,a.png")
    grader = Rule(lambda request: "Score: 10" * ("answer:\n2\n" in request.messages[0].content))
    register_task("Judged-v0", tasks=tmp_path / "tasks.csv", reward=ModelJudge(grader).reward)
    envs = EnvPool("Judged-v0", isolation="inline")
    workflow = MultiTurn(envs, ModelPlayer(Script("answer[two]")))
    assert RolloutEngine().run(workflow, [envs.task(0)])[0].episodes[0].success
    assert '{"role": "assistant", "content": "two"}' in grader.requests[0].messages[0].content
    assert grader.requests[0].messages[0].images[0].data == (tmp_path / "a.png").read_bytes()
