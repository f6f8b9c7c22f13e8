"""The whole objective on the tree, against its definition written out on one row per turn."""

import copy
from dataclasses import replace

import pytest
import torch

from envhub.lightning_modules import (
    GAE,
    GSPO,
    KL,
    Aggregation,
    Allocation,
    ClippedLoss,
    Critic,
    DrGRPO,
    ImportanceWeights,
)
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import (
    compute_targets,
    score_before_update,
    token_rewards,
)
from tests.lightning_modules.batches import (
    disturb,
    make_batch,
    plain,
    plain_values,
    roll_out,
    take_gradient,
)
from tests.support.tiny import tiny_policy


def targets_of(estimator, kl, models, groups, batch):
    old = score_before_update(models, batch, kl)
    rewards = token_rewards(Allocation(), kl, batch, old)
    return compute_targets(estimator, groups, rewards, batch, old), old


@pytest.mark.parametrize("budget", [1, 4096])
@pytest.mark.parametrize(
    ("loss", "aggregation", "critic"),
    [
        (
            ClippedLoss(clip_low=0.005, clip_high=0.005, dual_clip=1.005),
            Aggregation(),
            Critic(clip=0.02),
        ),
        (
            ClippedLoss(clip_high=0.02),
            Aggregation(mode="seq_mean_token_sum"),
            Critic(model="policy", weight=3),
        ),
        (
            ClippedLoss(clip_high=0.02),
            Aggregation(mode="constant", max_length=9, sequence="turn"),
            Critic(),
        ),
        (GSPO(clip_low=0.0005, clip_high=0.0005), Aggregation(), Critic()),
        (GSPO(clip_low=0.0005, clip_high=0.0005), Aggregation(sequence="turn"), Critic()),
    ],
)
def test_the_gradient_is_the_definitions_for_any_packing(loss, aggregation, critic, budget):
    policy, kl, loss = tiny_policy(), KL(weight=0.3), replace(loss, entropy_bonus=0.1)
    models, reference = ModelSet(policy, budget, critic, kl), copy.deepcopy(policy)
    weights = [*policy.model.parameters(), *models.critic.parameters()]
    body, head = models.critic.body or policy.model, models.critic.head
    groups = roll_out(policy)
    disturb(weights)  # now the sampler, the reference and the old policy all differ,
    batch = make_batch(models, groups)
    targets, before = targets_of(GAE(lam=0.9), kl, models, groups, batch)
    with torch.no_grad():
        old, old_values = plain(policy, batch)[0], plain_values(body, head, batch)
    torch.testing.assert_close(before.values, old_values, atol=1e-4, rtol=0)
    disturb(weights)  # and so does the current one

    objective = Objective(loss, aggregation, kl, ImportanceWeights(cap=1.02), critic)
    inputs = copy.deepcopy((targets, before))
    metrics = accumulate_gradient(objective, models, batch, batch.turns, targets, before).metrics
    found = take_gradient(weights)
    torch.testing.assert_close((targets, before), inputs, atol=0, rtol=0)

    (logprobs, entropies), values = plain(policy, batch), plain_values(body, head, batch)
    lengths = [[len(turn.tokens.response_ids) for turn in t.turns] for t in batch.trajectories]
    lengths = [n for ns in lengths for n in (ns if aggregation.sequence == "turn" else [sum(ns)])]
    ratio, advantages = (logprobs - old).exp(), targets.advantages
    if isinstance(loss, GSPO):
        means = torch.cat(
            [part.mean().expand(len(part)) for part in (logprobs - old).split(lengths)]
        )
        ratio = means.exp().detach() * logprobs.exp() / logprobs.exp().detach()
    held = ratio.clamp(1 - loss.clip_low, 1 + loss.clip_high)
    losses = torch.max(-advantages * ratio, -advantages * held)
    if loss.dual_clip:
        losses = torch.where(
            advantages < 0, torch.min(losses, -loss.dual_clip * advantages), losses
        )
    losses = (old - batch.sampler_logprobs).exp().clamp(max=1.02) * losses - 0.1 * entropies
    apart = logprobs - plain(reference, batch)[0].detach()
    losses += 0.3 * ((-apart).exp() + apart - 1)
    losses += critic.weight * critic.losses(values, old_values, targets.returns)
    expected = {
        None: losses.mean(),
        "seq_mean_token_sum": losses.sum() / len(lengths),
        "constant": losses.sum() / (9 * len(lengths)),
    }[aggregation.mode]
    if isinstance(loss, GSPO):
        expected = torch.stack([part.mean() for part in losses.split(lengths)]).mean()
    expected.backward()

    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-4)
    assert metrics["clip_fraction"] > 0
    assert found.norm() > 1e-2
    torch.testing.assert_close(found, take_gradient(weights), atol=2e-5, rtol=1e-3)


def test_the_barrier_alone_brings_the_choices_nearer_to_even():
    policy = tiny_policy()
    models, groups = ModelSet(policy, 4096), roll_out(policy)
    batch, objective = make_batch(models, groups), Objective(ClippedLoss(barrier=1.0))

    def step():
        targets, old = targets_of(DrGRPO(), None, models, groups, batch)
        targets.advantages.zero_()
        metrics = accumulate_gradient(objective, models, batch, batch.turns, targets, old).metrics
        torch.optim.SGD(policy.model.parameters(), lr=0.01).step()
        policy.model.zero_grad()
        return metrics

    before, after = step(), step()
    assert 0 < after["loss"] < before["loss"]
    assert after["entropy"] > before["entropy"]


def test_kl_as_a_reward_reaches_a_group_estimator():
    policy, kl = tiny_policy(), KL(weight=0.5, term="reward")
    models, reference = ModelSet(policy, 4096, kl=kl), copy.deepcopy(policy)
    disturb(policy.model.parameters(), 0.05)
    [group, _] = roll_out(policy)
    batch = make_batch(models, [group])
    targets, _ = targets_of(DrGRPO(), kl, models, [group], batch)
    apart = batch.split((plain(policy, batch)[0] - plain(reference, batch)[0]).detach())
    totals = torch.tensor(
        [
            t.reward - 0.5 * sum(map(sum, ds))
            for t, ds in zip(group.trajectories, apart, strict=True)
        ]
    )
    expected = (totals - totals.mean()).float()[batch.sequences("episode")]
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(targets.advantages, expected, atol=1e-4, rtol=0)
