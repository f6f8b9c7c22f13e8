"""An update in segments, from the sampler's cache, has the gradient of the whole tree."""

from dataclasses import dataclass

import pytest
import torch

from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import LoRA, TransformersSampler
from envhub.integrations.transformers.forward.in_place import gradients_in_place
from envhub.integrations.transformers.forward.layers import decoder_layers, last_frozen_layer
from envhub.integrations.transformers.sampling.decoders import TreeDecoder
from envhub.lightning_modules import GSPO, KL, Aggregation, ClippedLoss, TokenLosses
from envhub.lightning_modules.models.layers import checkpoint_layers, freeze
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import OldScores, Targets
from tests.support.tiny import tiny_policy
from tests.support.toys import SHOP, SMALL_SHOP

WHOLE, SEGMENT = 100_000, 128
EXPLORING = Objective(ClippedLoss(entropy_bonus=0.1))


def play(policy, cache_tokens=32_768, **settings):
    """The groups, and the cache that playing them has filled."""
    sampler = TransformersSampler(policy, cache_tokens=cache_tokens)
    if (layer := last_frozen_layer(policy.model)) is not None:
        sampler.prefix_cache().keep_outputs_of(layer)
    agent = Agent(turn_prompt="{observation}", constrain=True, max_tokens=12, **settings)
    envs = EnvPool(SHOP, SMALL_SHOP | {"max_episode_steps": 4})
    workflow = MultiTurn(envs, ModelPlayer(sampler, agent))
    groups = RolloutEngine().run(workflow, envs.sample_tasks(2), group_size=3)
    return [group.trajectories for group in groups], sampler.prefix_cache()


def update(policy, groups, pack_tokens, cache=None, objective=EXPLORING, skips=False, shift=None):
    """The gradient and the metrics. A third of the turns, and one episode, have no advantage."""
    models = ModelSet(policy, pack_tokens)
    batch = Batch(models.packer, groups, policy.model.device)
    advantages = batch.per_token([turn % 3 - 1 for turn in batch.turns])
    targets = Targets(advantages * (batch.sequences("episode") != 2))
    old = OldScores()
    if shift is not None:
        old = OldScores(batch.sampler_logprobs + shift * torch.arange(len(batch)).sin())
    if skips:
        batch = batch.only(objective.turns_to_train(batch.split(targets.advantages)))
    step = accumulate_gradient(objective, models, batch, batch.turns, targets, old, cache=cache)
    trained = [weight for weight in policy.model.parameters() if weight.requires_grad]
    gradient = torch.cat([weight.grad.flatten() for weight in trained])
    policy.model.zero_grad()
    return gradient, step.metrics | {"computed": step.tokens_computed}


def assert_same(found, expected):
    assert expected.norm() > 1e-3
    assert (found - expected).norm() < 1e-4 * expected.norm()


def count_rows(layer):
    """The tokens of each later pass through it."""
    rows = []
    layer.mlp.register_forward_hook(lambda _, inputs, __: rows.append(inputs[0].shape[1]))
    return rows


@pytest.mark.parametrize(
    ("architecture", "history"),
    [("llama", None), ("qwen2", 1), ("qwen3", 1), ("gpt2", 0), ("scaled", None)],
)
def test_segments_give_the_gradient_of_the_whole_tree(architecture, history):
    policy = tiny_policy(architecture)
    groups, cache = play(policy, history=history)
    expected, whole = update(policy, groups, WHOLE)
    rows, computed = count_rows(decoder_layers(policy.model)[0]), cache.tokens_computed
    found, metrics = update(policy, groups, SEGMENT, cache)
    assert_same(found, expected)
    assert metrics == pytest.approx(whole, abs=1e-5)
    assert cache.tokens_computed == computed
    assert whole["computed"] > 3 * SEGMENT
    assert max(rows) == SEGMENT
    assert whole["computed"] <= sum(rows) < whole["computed"] + 100  # and the start-up probes


@pytest.mark.parametrize("cache_tokens", [None, 1, 32_768])
@pytest.mark.parametrize("trained", ["all", "upper", "adapters", "recomputed"])
def test_what_the_cache_lacks_is_computed_whatever_is_trained(trained, cache_tokens):
    policy = tiny_policy(num_hidden_layers=4)
    if trained == "adapters":
        policy.add_adapters(LoRA(rank=2))
    if trained != "all":
        freeze(policy.model, embeddings=True, layers=0.5)
    if trained == "recomputed":
        checkpoint_layers(policy.model)
    groups, cache = play(policy, cache_tokens or 1)
    expected, _ = update(policy, groups, WHOLE)
    assert_same(update(policy, groups, SEGMENT, cache_tokens and cache)[0], expected)


def test_an_embedding_of_padding_is_not_trained_and_the_layers_are_left_as_they_were():
    policy = tiny_policy(tie_word_embeddings=False)
    groups, cache = play(policy)
    embeddings = policy.model.get_input_embeddings()
    embeddings.padding_idx = groups[0][0].turns[0].tokens.prompt_ids[0]
    expected, _ = update(policy, groups, WHOLE)
    assert_same(update(policy, groups, SEGMENT, cache)[0], expected)
    assert not any("forward" in vars(layer) for layer in policy.model.modules())


def test_a_weight_that_no_token_reaches_gets_no_gradient():
    model = torch.nn.ModuleList([torch.nn.LayerNorm(2), *(torch.nn.Linear(2, 2) for _ in "ab")])
    norm, used, unused = model
    with gradients_in_place(model):
        (0 * used(norm(torch.ones(1, 2)))).sum().backward()
    assert all(weight.grad is not None for weight in (*norm.parameters(), *used.parameters()))
    assert all(weight.grad is None for weight in unused.parameters())


def test_a_cache_that_was_larger_before_shrinks_and_keeps_what_it_holds():
    cache = TreeDecoder(tiny_policy().model, capacity=1000)
    cache.slots_of(range(100))
    cache.clear()
    slots = torch.tensor(cache.slots_of([5, 6, 7]))
    expected = cache.keys_and_values(1, slots)
    cache.shrink()
    torch.testing.assert_close(cache.keys_and_values(1, slots), expected, atol=0, rtol=0)
    with pytest.raises(IndexError):
        cache.keys_and_values(1, torch.tensor([3]))
    longer = torch.tensor(cache.slots_of([5, 6, 7, 8, 9]))
    torch.testing.assert_close(cache.keys_and_values(1, longer[:3]), expected, atol=0, rtol=0)


def test_frozen_layers_do_not_run_again():
    policy = tiny_policy(num_hidden_layers=4)
    freeze(policy.model, embeddings=False, layers=0.5)
    assert last_frozen_layer(policy.model) is None  # the embeddings need their backward pass
    freeze(policy.model, embeddings=True, layers=0.5)
    assert last_frozen_layer(policy.model) == 1
    groups, cache = play(policy)
    frozen, trained = map(count_rows, decoder_layers(policy.model)[1:3])
    _, metrics = update(policy, groups, SEGMENT, cache)
    assert sum(trained) - sum(frozen) == metrics["computed"]


def test_a_sequences_ratio_covers_all_its_segments():
    policy, objective = tiny_policy(), Objective(GSPO(clip_low=0.01, clip_high=0.01))
    groups, cache = play(policy)
    expected, _ = update(policy, groups, WHOLE, objective=objective, shift=0.1)
    assert_same(update(policy, groups, SEGMENT, cache, objective, shift=0.1)[0], expected)


def test_segments_in_bfloat16_stay_close_to_float32():
    policy = tiny_policy(initializer_range=0.05)
    groups, _ = play(policy)
    expected, _ = update(policy, groups, WHOLE)
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):  # as Lightning does
        found, _ = update(policy, groups, SEGMENT)
    assert 0 < (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    "objective",
    [Objective(ClippedLoss()), Objective(GSPO()), Objective(GSPO(), Aggregation(sequence="turn"))],
)
def test_turns_without_an_advantage_are_skipped_and_the_gradient_stays(objective):
    policy = tiny_policy()
    groups, _ = play(policy, history=0)
    expected, whole = update(policy, groups, WHOLE, objective=objective, shift=1e-3)
    found, metrics = update(policy, groups, WHOLE, objective=objective, shift=1e-3, skips=True)
    assert_same(found, expected)
    assert metrics["loss"] == pytest.approx(whole["loss"], abs=1e-6)
    assert metrics["computed"] < whole["computed"]


def test_with_no_advantage_at_all_one_short_turn_is_still_measured():
    policy = tiny_policy()
    models = ModelSet(policy, WHOLE)
    batch = Batch(models.packer, play(policy)[0], policy.model.device)
    batch = batch.only([False] * len(batch.turns))
    targets = Targets(torch.zeros(len(batch)))
    objective = Objective(ClippedLoss())
    metrics, *_ = accumulate_gradient(objective, models, batch, batch.turns, targets, OldScores())
    assert sum(batch.active) == 1
    assert metrics["entropy"] > 0
    assert not any(weight.grad.any() for weight in policy.model.parameters())


@dataclass(frozen=True)
class Imitating(ClippedLoss):
    def __call__(self, tokens):
        losses, clipped = super().__call__(tokens)
        return TokenLosses(losses - tokens.logprobs, clipped)


@pytest.mark.parametrize(
    ("objective", "is_trained"),
    [
        (Objective(ClippedLoss()), False),
        (Objective(ClippedLoss(), kl=KL(term="reward")), False),
        (Objective(ClippedLoss(), kl=KL()), True),
        (EXPLORING, True),
        (Objective(Imitating()), True),
    ],
)
def test_any_other_term_of_the_loss_keeps_every_turn(objective, is_trained):
    policy = tiny_policy()
    batch = Batch(ModelSet(policy, WHOLE).packer, play(policy)[0], policy.model.device)
    assert {*objective.turns_to_train(batch.split(torch.zeros(len(batch))))} == {is_trained}
