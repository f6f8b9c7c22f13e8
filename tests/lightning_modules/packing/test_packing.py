"""The prefix tree computes what one plain row per turn would."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine, Trajectory
from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.transformers.forward.attention import masked_block
from envhub.integrations.transformers.forward.cpu_attention import BlockAttention
from envhub.lightning_modules import ClippedLoss
from envhub.lightning_modules.algorithms.losses import LossInputs
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from envhub.lightning_modules.packing.tree import PrefixTree
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import OldScores, Targets
from tests.support.tiny import plain_scores, tiny_policy
from tests.support.toys import SHOP, SMALL_SHOP, make_turn

LOSS = ClippedLoss(clip_low=0.2, clip_high=0.28, entropy_bonus=0.1)


def roll_out(policy, *, suggest_query=False, **settings):
    defaults = {"constrain": True, "max_tokens": 16, "temperature": 0.6}
    agent = Agent(system_prompt="Shop.", turn_prompt="{observation}", **defaults | settings)
    envs = EnvPool(SHOP, SMALL_SHOP | {"suggest_query": suggest_query})
    workflow = MultiTurn(envs, ModelPlayer(TransformersSampler(policy), agent))
    groups = RolloutEngine().run(workflow, envs.sample_tasks(2), group_size=3)
    return [turn.tokens for group in groups for e in group.episodes for turn in e.turns]


def gradient(policy):
    flat = torch.cat([p.grad.flatten() for p in policy.model.parameters()])
    policy.model.zero_grad()
    return flat


class Update:
    """The update on turns that are each an episode."""

    def __init__(self, policy, budget, records, advantages):
        self.models = ModelSet(policy, budget)
        episodes = [Trajectory((make_turn(tokens=record),)) for record in records]
        self.batch = Batch(self.models.packer, [episodes], policy.model.device)
        self.targets = Targets(self.batch.per_token(advantages))
        self.old = OldScores()

    def backward(self):
        metrics, _, self.old = accumulate_gradient(
            Objective(LOSS), self.models, self.batch, self.batch.turns, self.targets, self.old
        )
        return metrics


def plain_gradient(policy, records, advantages, old):
    count = sum(len(record.response_ids) for record in records)
    for record, advantage, old_logprobs in zip(records, advantages, old, strict=True):
        logprobs, entropies = plain_scores(policy, record)
        inputs = LossInputs(logprobs, old_logprobs, torch.full_like(logprobs, advantage), entropies)
        (LOSS(inputs).losses.sum() / count).backward()
    return gradient(policy)


def assert_same_gradient(tree, plain):
    assert plain.norm() > 1e-2
    torch.testing.assert_close(tree, plain, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        *[
            (name, {"history": history, "constrain": constrain})
            for name in ("llama", "qwen2")
            for history in (None, 1)
            for constrain in (True, False)
        ],
        ("llama", {"history": 0, "suggest_query": True}),
        ("qwen3", {"suggest_query": True}),
        ("qwen3", {"history": 1}),
        ("gpt2", {}),
        ("scaled", {}),  # it changes its output layer's logits
        ("sliding", {"suggest_query": True}),
        ("convolutional", {}),
        ("alibi", {}),
    ],
    ids=str,
)
def test_tree_sampler_and_plain_rows_agree(architecture, settings):
    policy = tiny_policy(architecture)
    records = roll_out(policy, **settings)
    packer = Packer(policy, budget=600)
    with torch.no_grad():
        plain = [plain_scores(policy, record) for record in records]
        packs = packer.pack(records)
        for pack in packs:
            expected = (torch.cat([plain[turn][k] for turn in pack.turns]) for k in (0, 1))
            torch.testing.assert_close(packer.score(pack)[:2], tuple(expected), atol=1e-4, rtol=0)
    for record, (logprobs, _) in zip(records, plain, strict=True):
        assert record.logprobs == pytest.approx(logprobs.tolist(), abs=1e-4)
    assert sorted(turn for pack in packs for turn in pack.turns) == list(range(len(records)))

    advantages = torch.randn(len(records)).tolist()
    Update(policy, 600, records, advantages).backward()
    tree = gradient(policy)
    assert_same_gradient(tree, plain_gradient(policy, records, advantages, [p[0] for p in plain]))


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
@pytest.mark.parametrize("history", [None, 1])
def test_twin_replies_with_opposite_advantages_at_a_ratio_other_than_one(architecture, history):
    policy = tiny_policy(architecture)
    records = roll_out(policy, history=history) * 2
    advantages = [1.0] * (len(records) // 2) + [-1.0] * (len(records) // 2)
    update = Update(policy, 4096, records, advantages)
    update.backward()
    policy.model.zero_grad()
    with torch.no_grad():
        old = [plain_scores(policy, record)[0] for record in records]
        for weight in policy.model.parameters():
            weight += 0.02 * torch.randn_like(weight)

    metrics = update.backward()
    tree = gradient(policy)
    assert metrics["clip_fraction"] > 0.05  # clipping hits one twin only, so they do not cancel
    assert_same_gradient(tree, plain_gradient(policy, records, advantages, old))


def test_the_gradient_is_the_same_for_any_split():
    policy = tiny_policy()
    records = roll_out(policy)
    advantages, gradients, packs = torch.randn(len(records)).tolist(), [], []
    for budget in (1, 1000, 100_000):
        update = Update(policy, budget, records, advantages)
        update.backward()
        gradients.append(gradient(policy))
        packs.append(len(update.batch.parts))
    assert packs[0] > packs[1] > packs[2] == 1
    assert_same_gradient(gradients[0], gradients[2])
    assert_same_gradient(gradients[1], gradients[2])


def test_bfloat16_stays_close_to_float32():
    policy = tiny_policy(initializer_range=0.05)
    packer = Packer(policy, 4096)
    [pack] = packer.pack(roll_out(policy))
    exact, *_ = packer.score(pack)
    with torch.autocast("cpu", torch.bfloat16):
        rounded, *_ = packer.score(pack)
    assert 0 < (rounded - exact).abs().max() < 0.02


def test_each_distinct_token_is_computed_once():
    policy = tiny_policy()
    records = roll_out(policy, constrain=False)
    [pack] = Packer(policy, 100_000).pack(records)
    prefixes = {record.ids[:end] for record in records for end in range(1, len(record.ids))}
    assert len(pack.tree) == len(prefixes)
    assert len(pack.tokens) == sum(len(record.response_ids) for record in records)


def test_turns_without_a_choice_cost_one_token_and_give_no_gradient():
    policy = tiny_policy()
    forced = roll_out(policy, suggest_query=True, max_tokens=40)[:1]
    update = Update(policy, 100, forced, [1.0])
    assert "entropy" not in update.backward()
    assert not any(weight.grad.any() for weight in policy.model.parameters())
    assert [len(part.pack.tree) for part in update.batch.parts] == [1]


def test_one_context_at_two_temperatures_gives_two_distributions():
    policy = tiny_policy()
    cold = roll_out(policy)[0]
    records = [cold, replace(cold, temperature=2.0)]
    packer = Packer(policy, 1000)
    [pack] = packer.pack(records)
    expected = torch.cat([plain_scores(policy, records[turn])[0] for turn in pack.turns])
    torch.testing.assert_close(packer.score(pack)[0], expected, atol=1e-4, rtol=0)


def test_the_probe_sends_a_model_with_position_biases_to_chains(caplog):
    Packer(tiny_policy("qwen2"), 100)
    assert "prefix tree" not in caplog.text
    Packer(tiny_policy("alibi"), 100)
    assert "BloomForCausalLM can't run on a prefix tree" in caplog.text


@given(st.lists(st.lists(st.integers(0, 2), max_size=7).map(tuple), max_size=8), st.integers(1, 9))
def test_a_node_sees_exactly_its_ancestors(sequences, block_size):
    tree = PrefixTree.of(sequences)
    blocks = tree.blocks(block_size, range(len(tree)))
    seen = [block.keys[row].tolist() for block in blocks for row in block.visible]
    for sequence in sequences:
        path = tree.paths[sequence]
        assert tuple(tree.tokens[node] for node in path) == sequence
        for depth, node in enumerate(path):
            assert (tree.depths[node], seen[node]) == (depth, path[: depth + 1])


@pytest.mark.parametrize("key_heads", [1, 2, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("threads", [1, 2, 3, 64])
def test_attention_in_blocks_has_the_values_and_gradients_of_dense_attention(
    key_heads, dtype, tolerance, threads, monkeypatch
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)  # which decides the shapes
    torch.manual_seed(0)
    trunk, model = (1,) * 200, tiny_policy().model.to(dtype)
    tree = PrefixTree.of([trunk + (2,) * 150, trunk + (3,) * 90, (1, 8), (9,) * 9])
    dense = torch.zeros(len(tree), len(tree), dtype=torch.bool)
    for path in tree.paths.values():
        for depth, node in enumerate(path):
            dense[node, path[: depth + 1]] = True
    blocks = [masked_block(model, block) for block in tree.blocks(100, range(len(tree)))]
    assert {bool(block.unmasked) for block in blocks} == {True, False}
    states = [torch.randn(len(tree), n, 8, requires_grad=True) for n in (4, key_heads, key_heads)]
    by_head = (state.transpose(0, 1) for state in states)
    expected = scaled_dot_product_attention(*by_head, dense, scale=1, enable_gqa=True)
    found = BlockAttention.apply(*(state.to(dtype) for state in states), blocks).float()
    outputs, pull = (found, expected.transpose(0, 1)), torch.randn_like(found)
    results = ((output, *torch.autograd.grad(output, states, pull)) for output in outputs)
    for one, other in zip(*results, strict=True):
        assert (one - other).norm() < tolerance * other.norm()
