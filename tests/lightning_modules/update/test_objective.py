"""The whole objective on the tree, against its definition written out on one row per turn."""

import copy
import random
from dataclasses import replace

import pytest
import torch

from envhub import ConfigError
from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import LoRA, Policy, RandomModel, TransformersSampler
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
from envhub.lightning_modules.models.layers import checkpoint_layers
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import TargetBuilder
from tests.support.tiny import plain_scores, tiny_policy
from tests.support.toys import SHOP, SMALL_SHOP


def roll_out(policy):
    agent = Agent(
        system_prompt="", turn_prompt="{observation}", history=1, constrain=True, temperature=3.0
    )
    envs = EnvPool(SHOP, SMALL_SHOP | {"suggest_query": True, "max_episode_steps": 4})
    workflow = MultiTurn(envs, ModelPlayer(TransformersSampler(policy), agent))
    return RolloutEngine().run(workflow, envs.sample_tasks(2), group_size=3)


def make_batch(networks, groups):
    return Batch(networks.packer, [group.trajectories for group in groups], torch.device("cpu"))


@torch.no_grad()
def disturb(weights, size=0.01):
    for weight in weights:
        weight += size * torch.randn_like(weight)


def plain(policy, batch):
    return [
        torch.cat(part)
        for part in zip(*(plain_scores(policy, r) for r in batch.records), strict=True)
    ]


def plain_values(body, head, batch):
    rows = ((body.model(torch.tensor([r.ids]))[0][0], len(r.prompt_ids)) for r in batch.records)
    return head(torch.cat([hidden[start - 1 : -1] for hidden, start in rows]))[:, 0]


def take_gradient(weights):
    flat = torch.cat([w.grad.flatten() for w in weights if w.grad is not None])
    for weight in weights:
        weight.grad = None
    return flat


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
    networks, reference = ModelSet(policy, budget, critic, kl), copy.deepcopy(policy)
    weights = [*policy.model.parameters(), *networks.critic.parameters()]
    body, head = networks.critic.body or policy.model, networks.critic.head
    groups = roll_out(policy)
    disturb(weights)  # now the sampler, the reference and the old policy all differ,
    batch = make_batch(networks, groups)
    targets = TargetBuilder(GAE(lam=0.9), Allocation(), kl).assign(groups, batch, networks)
    with torch.no_grad():
        old, old_values = plain(policy, batch)[0], plain_values(body, head, batch)
    torch.testing.assert_close(targets.old_values, old_values, atol=1e-4, rtol=0)
    disturb(weights)  # and so does the current one

    objective = Objective(loss, aggregation, kl, ImportanceWeights(cap=1.02), critic)
    metrics = objective.backward(networks, batch, batch.turns, targets, torch.Tensor.backward)
    found = take_gradient(weights)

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
    networks, groups = ModelSet(policy, 4096), roll_out(policy)
    batch, objective = make_batch(networks, groups), Objective(ClippedLoss(barrier=1.0))

    def step():
        targets = TargetBuilder(DrGRPO(), Allocation(), None).assign(groups, batch, networks)
        targets.advantages.zero_()
        metrics = objective.backward(networks, batch, batch.turns, targets, torch.Tensor.backward)
        torch.optim.SGD(policy.model.parameters(), lr=0.01).step()
        policy.model.zero_grad()
        return metrics

    before, after = step(), step()
    assert 0 < after["loss"] < before["loss"]
    assert after["entropy"] > before["entropy"]


def test_kl_as_a_reward_reaches_a_group_estimator():
    policy, kl = tiny_policy(), KL(weight=0.5, term="reward")
    networks, reference = ModelSet(policy, 4096, kl=kl), copy.deepcopy(policy)
    disturb(policy.model.parameters(), 0.05)
    [group, _] = roll_out(policy)
    batch = make_batch(networks, [group])
    targets = TargetBuilder(DrGRPO(), Allocation(), kl).assign([group], batch, networks)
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


@pytest.mark.parametrize("size", [1, 5, 9, 100])
def test_mini_batches_train_every_sampled_token_once_and_no_other(size):
    policy = tiny_policy()
    batch = make_batch(ModelSet(policy, 200), roll_out(policy))
    shares = [*map(batch.pack, batch.mini_batches(size, random.Random(0)))]
    trained = {
        p: t
        for parts in shares
        for pack, ps in parts
        for p, t in zip(ps.tolist(), pack.tokens, strict=True)
    }
    assert sum(len(part.places) for parts in shares for part in parts) == len(trained) == len(batch)
    replies = [turn.reply + "<|end|>" for t in batch.trajectories for turn in t.turns]
    assert policy.tokenizer.decode([trained[place] for place in range(len(batch))]) == "".join(
        replies
    )
    episodes = [
        batch.sequences("episode")[torch.cat([p.places for p in parts])] for parts in shares
    ]
    assert sum(len(share.unique()) for share in episodes) == 6  # none is in two
    assert all(sum(len(p.pack.turns) for p in parts) < size + 4 for parts in shares)


def test_under_lora_the_reference_is_the_model_without_its_adapters(tmp_path):
    policy, base = tiny_policy(), tiny_policy()
    networks = ModelSet(policy, 4096, kl=KL(), starts_as_base=True)
    policy.add_adapters(LoRA(rank=2))
    disturb((w for w in policy.model.parameters() if w.requires_grad), 0.05)
    batch = make_batch(networks, roll_out(policy))
    policy.save(tmp_path / "model")
    adapted = batch.gather(lambda pack: networks.score(pack).logprobs)
    for found, expected in [
        (batch.gather(networks.reference_logprobs), plain(base, batch)[0]),
        (adapted, batch.sampler_logprobs),
        (adapted, plain(Policy.load(tmp_path / "model"), batch)[0]),
    ]:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert (adapted - plain(base, batch)[0]).abs().max() > 0.1
    assert (tmp_path / "model/adapter/adapter_model.safetensors").exists()


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradient():
    gradients, kept = [], []
    for recompute in (False, True):
        policy, saved = tiny_policy(attention_dropout=0.5), []
        if recompute:
            checkpoint_layers(policy.model)
        networks = ModelSet(policy, 4096)
        [(pack, _)] = make_batch(networks, roll_out(policy)).parts
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=saved: s.append(t) or t, lambda t: t
        ):
            logprobs = networks.score(pack).logprobs
        logprobs.sum().backward()
        gradients.append(take_gradient([*policy.model.parameters()]))
        kept.append(sum(tensor.numel() for tensor in saved))
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 2


def test_a_critic_that_takes_no_trees_sends_all_to_chains_and_needs_the_tokenizer(tmp_path):
    policy = tiny_policy()
    tiny_policy("convolutional").save(tmp_path / "critic")
    networks = ModelSet(policy, 4096, Critic(model=str(tmp_path / "critic")))
    disturb(networks.critic.head.parameters(), 1)
    batch = make_batch(networks, roll_out(policy))
    expected = plain_values(networks.critic.body, networks.critic.head, batch)
    torch.testing.assert_close(
        batch.gather(lambda p: networks.score(p).values), expected, atol=1e-4, rtol=0
    )
    with pytest.raises(ConfigError, match=r"critic.model .* another tokenizer"):
        ModelSet(RandomModel().build(0), 4096, Critic(model=str(tmp_path / "critic")))
