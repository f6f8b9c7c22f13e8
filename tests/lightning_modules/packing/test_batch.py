"""Mini-batches."""

import random

import pytest
import torch

from envhub.lightning_modules.models.model_set import ModelSet
from tests.lightning_modules.batches import (
    make_batch,
    roll_out,
)
from tests.support.tiny import tiny_policy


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
