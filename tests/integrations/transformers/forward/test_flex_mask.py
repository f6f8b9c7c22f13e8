import random

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_mask

from envhub.integrations.transformers.forward.flex import tree_mask
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.integrations.transformers.helpers import random_sequences


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([3, 100, 400]))
def test_the_block_mask_is_the_dense_one_and_lists_only_blocks_that_are_seen(seed, longest):
    tree = PrefixTree.of(random_sequences(random.Random(seed), 6, longest))
    size = 128 * -(-len(tree) // 128)
    dense = torch.eye(size, dtype=torch.bool)
    for path in map(torch.tensor, tree.paths.values()):
        dense[path[:, None], path] |= torch.ones(len(path), len(path), dtype=torch.bool).tril()
    mask = tree_mask(torch.tensor([*tree.ends, *range(len(tree) + 1, size + 1)]))
    assert create_mask(mask.mask_mod, 1, 1, size, size, "cpu")[0, 0].equal(dense)

    def listed(counts, indices):
        return {(q, k) for q, n in enumerate(counts[0, 0]) for k in indices[0, 0, q, :n].tolist()}

    blocks = dense.view(size // 128, 128, size // 128, 128)
    full, seen = (
        {*map(tuple, b.nonzero().tolist())} for b in (blocks.all((1, 3)), blocks.any((1, 3)))
    )
    assert listed(mask.full_kv_num_blocks, mask.full_kv_indices) == full
    assert listed(mask.kv_num_blocks, mask.kv_indices) == seen - full
