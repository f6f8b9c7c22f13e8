"""A teacher's advantages on the tree, against their definition on one row per turn."""

import copy
import re
from dataclasses import replace

import pytest
import torch

from envhub import ConfigError
from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import LoRA, Policy, TransformersSampler
from envhub.lightning_modules import KL, Allocation, ClippedLoss, DrGRPO, Teacher
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.update.algorithm import Algorithm, Optimization
from envhub.lightning_modules.update.learner import backpropagate
from envhub.lightning_modules.update.objective import Objective
from tests.lightning_modules.batches import disturb, make_batch, plain, roll_out, take_gradient
from tests.support.tiny import plain_scores, tiny_policy
from tests.support.vision import save_vision_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A teacher of another architecture and size, with the tiny policy's tokenizer."""
    folder = tmp_path_factory.mktemp("teacher") / "model"
    tiny_policy("qwen3", seed=1, hidden_size=48, num_hidden_layers=3).save(folder)
    return str(folder)


@pytest.fixture(scope="module")
def groups():
    """Episodes with forced tokens, choices and free text, and with rewards 0, 1 and 2."""

    def rewarded(episode, reward):
        [trajectory] = episode.trajectories
        turns = [replace(t, reward=reward * (n == 0)) for n, t in enumerate(trajectory.turns)]
        return replace(episode, trajectories=(replace(trajectory, turns=tuple(turns)),))

    played = [roll_out(tiny_policy(), suggest_query)[0] for suggest_query in (True, False)]
    return [replace(g, episodes=tuple(map(rewarded, g.episodes, range(3)))) for g in played]


def update(models, objective, groups, **settings):
    """An update that leaves the gradients of its steps on the weights, and applies none."""
    algorithm = Algorithm(DrGRPO(), Allocation(), objective, **settings)
    groups = algorithm.trainable(groups)
    optimization = Optimization(backpropagate, lambda loss: {})
    return algorithm.update(models, groups, make_batch(models, groups), optimization, seed=0)


def plain_teacher(teacher, batch, temperature=None):
    records = (replace(r, temperature=temperature or r.temperature) for r in batch.records)
    return torch.cat([plain_scores(teacher, record)[0] for record in records]).detach()


@pytest.mark.parametrize(
    ("settings", "budget", "lora"),
    [
        ({"reward_weight": 0}, 4096, None),
        ({"weight": 0.5, "reward_weight": 2, "temperature": 0.7, "clip": 1}, 1, LoRA(rank=2)),
    ],
)
def test_the_gradient_is_that_of_plain_rows(folder, groups, settings, budget, lora):
    policy, teacher, kl = tiny_policy(), Teacher(folder, **settings), KL(weight=0.3)
    reference = copy.deepcopy(policy)
    models = ModelSet(policy, budget, kl=kl, starts_as_base=bool(lora), teacher=teacher)
    if lora:
        policy.add_adapters(lora)
    weights = [weight for weight in policy.model.parameters() if weight.requires_grad]
    disturb(weights, 0.05)
    done = update(models, Objective(ClippedLoss(), kl=kl, teacher=teacher), groups)
    found, batch = take_gradient(weights), done.batch

    logprobs = plain(policy, batch)[0]
    apart = plain_teacher(Policy.load(folder), batch, teacher.temperature) - logprobs.detach()
    limit = teacher.clip or torch.inf
    advantages = teacher.weight * apart.clamp(-limit, limit)
    advantages += teacher.reward_weight * (batch.sequences("episode") % 3 - 1)
    drift = logprobs - plain(reference, batch)[0].detach()
    (-advantages * logprobs + 0.3 * ((-drift).exp() + drift - 1)).mean().backward()

    drawn = batch.drawn()
    assert 0 < drawn.sum() < len(batch)
    assert not done.old.teacher_logprobs[~drawn].any()
    assert done.metrics["train/teacher_kl"] == pytest.approx(-apart[drawn].mean().item(), abs=1e-4)
    torch.testing.assert_close(done.targets.advantages, advantages, atol=1e-4, rtol=0)
    assert found.norm() > 1e-2
    torch.testing.assert_close(found, take_gradient(weights), atol=2e-5, rtol=1e-3)
    assert not any(weight.requires_grad for weight in models.teacher.model.parameters())


def test_a_lone_episode_is_trained_on_and_later_steps_keep_its_advantages(folder, groups):
    policy, teacher = tiny_policy(), Teacher(folder)
    models = ModelSet(policy, 4096, teacher=teacher)
    lone = [replace(group, episodes=group.episodes[:1]) for group in groups]
    algorithm = Algorithm(DrGRPO(), Allocation(), Objective(ClippedLoss(), teacher=teacher), 2, 3)
    assert algorithm.trainable(lone) == lone
    batch = make_batch(models, lone)
    expected = plain_teacher(models.teacher, batch) - plain(policy, batch)[0].detach()
    moving = Optimization(backpropagate, lambda loss: disturb(policy.model.parameters()) or {})
    done = algorithm.update(models, lone, batch, moving, seed=0)
    assert all(done.batch.active)
    torch.testing.assert_close(done.targets.advantages, expected, atol=1e-4, rtol=0)


def test_a_teacher_with_less_padding_scores_all_that_the_policy_can_sample(tmp_path, groups):
    policy, teacher = tiny_policy(), tiny_policy("qwen3", seed=1)
    size = len(teacher.tokenizer)
    teacher.model.resize_token_embeddings(size)
    teacher.save(tmp_path / "model")
    models = ModelSet(policy, 4096, teacher=Teacher(str(tmp_path / "model")))
    batch = make_batch(models, groups)
    expected = plain_teacher(teacher, batch)
    torch.testing.assert_close(models.teacher_logprobs(batch), expected, atol=1e-4, rtol=0)

    trajectory = groups[0].trajectories[0]
    turn = trajectory.turns[0]
    padding = replace(turn.tokens, response_ids=(size + 3, 5), logprobs=(0, 0), constraint=None)
    free = replace(trajectory, turns=(replace(turn, tokens=padding),))
    group = replace(groups[0], episodes=(replace(groups[0].episodes[0], trajectories=(free,)),))
    of_padding, after = models.teacher_logprobs(make_batch(models, [group]))
    assert -20 < of_padding < -torch.tensor(size).log()
    assert after.isfinite()


def test_another_tokenizer_is_refused_before_the_weights_are_read(tmp_path):
    policy, teacher = tiny_policy(), tiny_policy()
    teacher.tokenizer.add_tokens(["<think>"])
    teacher.save(tmp_path / "model")
    (tmp_path / "model/model.safetensors").unlink()
    difference = (
        "it has 701 tokens and the policy has 700, and they differ at 1 of the ids. Id 700 is "
        "'<think>' for it and unused for the policy"
    )
    with pytest.raises(ConfigError, match=f"another tokenizer .*{re.escape(difference)}"):
        ModelSet(policy, 4096, teacher=Teacher(str(tmp_path / "model")))


def test_a_turn_beyond_the_teachers_context_is_refused(tmp_path, groups):
    tiny_policy("gpt2", n_positions=64).save(tmp_path / "model")
    models = ModelSet(tiny_policy(), 4096, teacher=Teacher(str(tmp_path / "model")))
    with pytest.raises(ConfigError, match="the teacher reads at most 64"):
        models.teacher_logprobs(make_batch(models, groups))


@pytest.mark.heavy
def test_a_teacher_sees_the_policys_images(tmp_path):
    policy = Policy.load(save_vision_model(tmp_path / "policy"))
    wider = str(save_vision_model(tmp_path / "teacher", width=64))
    agent = Agent(system_prompt="", turn_prompt="Tap", screenshots=2, constrain=True, max_tokens=8)
    envs = EnvPool("tests.support.vision:Lamps-v0", {"max_episode_steps": 2})
    as_teacher = ModelSet(Policy.load(wider), 4096)
    models = ModelSet(policy, 4096, teacher=Teacher(wider))
    workflow = MultiTurn(envs, ModelPlayer(TransformersSampler(policy), agent))
    played = RolloutEngine().run(workflow, envs.sample_tasks(2), group_size=2)
    batch = make_batch(models, played)
    assert all(record.images for record in batch.records)
    expected = make_batch(as_teacher, played).gather(as_teacher.logprobs)
    torch.testing.assert_close(models.teacher_logprobs(batch), expected, atol=1e-4, rtol=0)

    config = tmp_path / "teacher/config.json"
    config.write_text(re.sub(r'"image_token_id": \d+', '"image_token_id": 3', config.read_text()))
    with pytest.raises(ConfigError, match="cuts images into other tokens"):
        ModelSet(policy, 4096, teacher=Teacher(wider))
