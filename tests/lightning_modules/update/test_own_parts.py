"""What a user's estimator and loss are given, what they may return, and what their errors say."""

import numpy as np
import pytest
import torch

from envhub import ConfigError, PartBug
from envhub.agents import Agent, EnvPool, Memory, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules import (
    GAE,
    GRPO,
    KL,
    Allocation,
    ClippedLoss,
    Critic,
    Estimator,
    GroupBaseline,
    Loss,
    Stepwise,
    Teacher,
    TokenLosses,
)
from envhub.lightning_modules.models.model_set import ModelSet, TokenScores
from envhub.lightning_modules.update.algorithm import Algorithm, Optimization
from envhub.lightning_modules.update.learner import backpropagate
from envhub.lightning_modules.update.objective import Objective, StepInputs
from envhub.lightning_modules.update.targets import OldScores, Targets
from tests.lightning_modules.batches import disturb, make_batch, plain, roll_out
from tests.support.tiny import tiny_policy


@pytest.fixture(scope="module")
def groups():
    return roll_out(tiny_policy())[:1]


def update(groups, estimator=None, loss=None, models=None, **parts):
    models = models or ModelSet(tiny_policy(), 4096, parts.get("critic"))
    objective = Objective(loss or ClippedLoss(), **parts)
    algorithm = Algorithm(estimator or GRPO(), Allocation(), objective)
    optimization = Optimization(backpropagate, lambda loss: {})
    return algorithm.update(models, groups, make_batch(models, groups), optimization, seed=0)


class Giving(Estimator):
    def __init__(self, give):
        self.give = give

    def __call__(self, group):
        return [[self.give(n, turn) for n, turn in enumerate(t.turns)] for t in group.trajectories]


class Returning(Loss):
    def __init__(self, result):
        self.result = result

    def __call__(self, tokens):
        return self.result(tokens)


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_an_estimator_may_give_a_turn_one_advantage_or_one_for_each_token(groups, kind):
    done = update(groups, Giving(lambda n, turn: kind(turn.tokens.logprobs) if n else 7))
    first_turns = done.batch.turn_indices() == 0
    expected = done.batch.sampler_logprobs.where(~first_turns, 7)
    assert 0 < first_turns.sum() < len(expected)
    torch.testing.assert_close(done.targets.advantages, expected)


def test_a_loss_gets_the_other_models_and_the_turns_and_returns_metrics(groups):
    policy, kl, teacher = tiny_policy(), KL(weight=0), Teacher("policy", weight=0)
    models = ModelSet(policy, 1, kl=kl, teacher=teacher)
    disturb(models.teacher.model.parameters(), 0.1)
    disturb(policy.model.parameters(), 0.1)

    def result(tokens):
        names = ("reference_logprobs", "teacher_logprobs", "turns", "episodes")
        metrics = {name: getattr(tokens, name) for name in names} | {"own_loss": 3}
        if (tokens.turns == 1).any():
            metrics["sometimes"] = torch.tensor(5.0)
        return ClippedLoss()(tokens)._replace(metrics=metrics)._replace(losses=tokens.logprobs)

    done = update(groups, loss=Returning(result), models=models, kl=kl, teacher=teacher)
    batch = done.batch
    places = [
        (episode, index)
        for episode, trajectory in enumerate(batch.trajectories)
        for index, turn in enumerate(trajectory.turns)
        for _ in turn.tokens.response_ids
    ]
    episodes, turns = torch.tensor(places).float().T
    rows = {"turns": turns, "episodes": episodes}
    rows["reference_logprobs"] = plain(models.reference, batch)[0]
    rows["teacher_logprobs"] = plain(models.teacher, batch)[0]
    expected = {name: row[batch.drawn()].mean().item() for name, row in rows.items()}
    found = {k.removeprefix("train/loss/"): v for k, v in done.metrics.items() if "loss/" in k}
    assert found == pytest.approx(expected | {"own_loss": 3, "sometimes": 5}, abs=1e-4)


def test_a_loss_may_unpack_and_return_a_plain_pair(groups):
    def result(tokens):
        losses, clipped = ClippedLoss()(tokens)
        return losses + 1, clipped

    assert update(groups, Giving(lambda *_: 0), Returning(result)).metrics[
        "train/loss"
    ] == pytest.approx(1)


class Dividing(GroupBaseline):
    def compare(self, values):
        return 1 / 0


class Short(GAE):
    def __call__(self, rewards, values):
        return np.zeros(2), np.zeros(2)


class Undefined(GAE):
    def __call__(self, rewards, values):
        advantages, returns = super().__call__(rewards, values)
        return advantages, returns * np.nan


def detached(tokens):
    return TokenLosses(tokens.logprobs.detach(), tokens.logprobs > 0)


def zeros(tokens):
    return TokenLosses(torch.zeros_like(tokens.logprobs), tokens.logprobs > 0)


class Missing(GAE):
    def __call__(self, rewards, values):
        return {}["key"]


@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        ({"estimator": Dividing()}, PartBug, r"(?s)estimator Dividing raised Zero.*return 1 / 0"),
        ({"estimator": Stepwise("per_step", Dividing())}, PartBug, r"Stepwise .*\(in Dividing\)"),
        ({"estimator": Missing(), "critic": Critic()}, PartBug, "estimator Missing raised KeyErr"),
        ({"estimator": Short(), "critic": Critic()}, ConfigError, "estimator Short must give an"),
        ({"estimator": Giving(lambda *_: [0] * 99)}, ConfigError, "Giving gave 99 advantages for"),
        ({"estimator": Giving(lambda *_: np.nan)}, ConfigError, "Giving gave NaN"),
        ({"estimator": Undefined(), "critic": Critic()}, ConfigError, "Undefined gave NaN"),
        ({"loss": Returning(detached)}, ConfigError, "Returning gave losses without a gradient"),
        ({"loss": Returning(zeros)}, ConfigError, "Returning gave losses without a gradient"),
        ({"loss": Returning(lambda t: t.rewards)}, PartBug, "loss Returning raised AttributeError"),
        ({"loss": Returning(lambda t: t.logprobs)}, ConfigError, "Returning must return TokenLoss"),
        (
            {"loss": Returning(lambda t: TokenLosses(t.logprobs.mean(), t.logprobs > 0))},
            ConfigError,
            r"Returning must give a loss for each of \d+ tokens, not the shape \[\]",
        ),
        (
            {"loss": Returning(lambda t: TokenLosses(t.logprobs, t.logprobs > 0, {"note": "hi"}))},
            ConfigError,
            "Returning must give note as one number, or one for each token",
        ),
    ],
)
def test_an_error_names_the_users_class(groups, parts, error, message):
    with pytest.raises(error, match=message):
        update(groups, **parts)


def test_a_loss_of_zeros_may_leave_the_gradient_to_a_kl_term(groups):
    models = ModelSet(tiny_policy(), 4096, kl=KL())
    disturb(models.policy.model.parameters())
    assert update(groups, loss=Returning(zeros), models=models, kl=KL()).metrics["train/loss"] > 0


def test_a_constant_loss_on_a_pack_without_tokens_has_a_backward_pass():
    none, places = torch.zeros(0), torch.zeros(0, dtype=torch.long)
    scores = TokenScores(torch.zeros(0, requires_grad=True), none, none, none)
    step = StepInputs(none, none, OldScores(), Targets(none), places, places, places)
    assert Objective(Returning(zeros)).terms(scores, places, step).losses.requires_grad


def test_an_episodes_error_names_the_users_class():
    class Forgetful(Memory):
        async def recall(self, moment):
            return {}["key"]

    envs = EnvPool("envhub/FrozenLake-v0")
    player = ModelPlayer(TransformersSampler(tiny_policy()), Agent(memory=Forgetful()))
    [group] = RolloutEngine().run(MultiTurn(envs, player), envs.sample_tasks(1))
    assert group.episodes[0].error == "the agent raised KeyError: 'key' (in Forgetful)"
