"""Windows, sinks, capped scores and recurrent layers have the gradient of plain rows on a tree."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from envhub.integrations.transformers.forward.windows import Window
from envhub.lightning_modules.models.layers import checkpoint_layers, freeze
from envhub.lightning_modules.packing.packer import Packer
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.integrations.transformers.helpers import random_sequences
from tests.lightning_modules.packing.test_segments import SEGMENT, WHOLE, assert_same, play, update
from tests.support.hybrids import RECURRENT, WINDOWED, quick_or_thorough
from tests.support.tiny import tiny_policy

TRUNK = tuple(range(150))
FORKS = [(*TRUNK, *end) for end in [(1,), (2, 1), (2, 2, 5, 6), (2, 2, 5, 7)]]
SEQUENCES = [*FORKS, (9,), *random_sequences(random.Random(0), 6, 40)]
TREE = PrefixTree.of(SEQUENCES)
SMALL_SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1).map(tuple), min_size=1)


def on_the_tree(model):
    logits = TREE.logits(model, range(len(TREE)))
    return torch.cat([logits[TREE.paths[ids]] for ids in SEQUENCES])


def on_plain_rows(model):
    return torch.cat([model(torch.tensor([ids]), use_cache=False).logits[0] for ids in SEQUENCES])


def gradients(model, logits):
    loss = logits.float().log_softmax(-1)[:, 3].mean()
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@pytest.mark.parametrize("architecture", quick_or_thorough(WINDOWED | RECURRENT))
def test_every_weight_gets_the_gradient_of_plain_rows(architecture):
    policy = tiny_policy(architecture)
    assert Packer(policy, WHOLE)._max_depth > 1000
    model = policy.model
    plain = on_plain_rows(model)
    expected = gradients(model, plain)
    checkpoint_layers(model)  # so that the backward pass needs the tree again
    packed = on_the_tree(model)
    torch.testing.assert_close(packed, plain, atol=2e-4, rtol=0)
    for found, wanted in zip(gradients(model, packed), expected, strict=True):
        assert (found - wanted).norm() <= 1e-3 * wanted.norm() + 1e-7


@pytest.mark.parametrize("architecture", ["gemma2", "gpt_oss", "qwen3_5_text"])
def test_mixed_bfloat16_stays_close_to_float32(architecture):
    model = tiny_policy(architecture, initializer_range=0.05).model
    exact = gradients(model, on_the_tree(model))
    with torch.autocast("cpu", torch.bfloat16):
        logits = on_the_tree(model)
    gaps = [(a - b).norm() for a, b in zip(gradients(model, logits), exact, strict=True)]
    assert 0 < sum(gaps) < 0.05 * sum(gradient.norm() for gradient in exact)


@pytest.mark.parametrize("architecture", ["gemma2", "gemma4_text", "gpt_oss", "qwen3_5_text"])
def test_the_samplers_cache_changes_no_gradient(architecture):
    policy = tiny_policy(architecture)
    if architecture == "gemma4_text":  # its trained layers read the keys of frozen ones
        policy.model.model.requires_grad_(False).layers.requires_grad_(True)
        freeze(policy.model, embeddings=True, layers=0.5)
    groups, cache = play(policy, history=0)
    expected, _ = update(policy, groups, WHOLE)
    assert_same(update(policy, groups, SEGMENT, cache)[0], expected)


def test_a_model_that_cannot_continue_a_state_trains_on_chains(caplog):
    assert not Packer(tiny_policy("jamba"), WHOLE).uses_trees
    assert "can't start from a state" in caplog.text


@given(SMALL_SEQUENCES, st.integers(1, 5), st.booleans())
def test_a_node_sees_exactly_its_ancestors_in_the_window(sequences, size, is_chunk):
    tree = PrefixTree.of(sequences)
    blocks = [block.within(Window(size, is_chunk)) for block in tree.blocks(4, range(len(tree)))]
    seen = [block.keys[row].tolist() for block in blocks for row in block.visible]
    for path in tree.paths.values():
        for depth, node in enumerate(path):
            first = depth // size * size if is_chunk else max(depth + 1 - size, 0)
            assert seen[node] == path[first : depth + 1]


@given(SMALL_SEQUENCES)
def test_each_node_is_in_a_run_that_starts_from_its_ancestors(sequences):
    tree = PrefixTree.of(sequences)
    states = {None: []}
    covered = set()
    for rows, start, end in tree.runs():
        assert len(rows) > 1
        path = [*states[start], *dict.fromkeys(rows)]
        assert path == [*tree.ancestors(rows[-1]), rows[-1]]
        covered.update(rows)
        if end is not None:
            states[end] = [*states[start], *rows]
    assert covered == set(range(len(tree)))
