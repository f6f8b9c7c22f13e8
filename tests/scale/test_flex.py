"""The compiled kernel, which alone uses a mask's lists of blocks. On a CPU it only runs forward."""

import random

import pytest
import torch

from envhub.integrations.transformers.forward.flex import flex_logits, kernel_error
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.scale.launch import small_policy

pytestmark = pytest.mark.scale


@torch.no_grad()
def test_a_model_gives_the_same_logits_through_flex_attention():
    model, rng = small_policy().model, random.Random(0)
    trunk = rng.choices(range(700), k=300)
    tree = PrefixTree.of(
        (*trunk[:kept], *rng.choices(range(700), k=90)) for kept in (300, 300, 280, 5)
    )
    nodes = range(len(tree))
    found = flex_logits(model, tree.tokens, tree.depths, tree.ends, nodes)
    torch.testing.assert_close(found, tree.logits(model, nodes), atol=1e-4, rtol=0)
    assert len(tree) == 660
    assert kernel_error(torch.device("cpu"), torch.float32, 2, 2, 32, 768) < 1e-5
