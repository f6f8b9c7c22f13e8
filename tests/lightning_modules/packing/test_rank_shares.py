import random

import pytest
import torch

from envhub.agents import TokenRecord, Trajectory
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from tests.integrations.transformers.helpers import random_sequences
from tests.support.tiny import tiny_policy
from tests.support.toys import make_turn


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize(("turns", "budget"), [(1, 500), (60, 500), (60, 100_000)])
def test_ranks_get_equal_numbers_of_packs_and_about_equal_tokens(count, turns, budget):
    sequences, policy = random_sequences(random.Random(0), turns, 40), tiny_policy()
    records = [TokenRecord(suffix=ids, response_ids=(1,), logprobs=(0.0,)) for ids in sequences]
    group, shares = [Trajectory((make_turn(tokens=record),)) for record in records], []
    for index in range(count):
        policy.ranks = Ranks(index, count)
        batch = Batch(Packer(policy, budget), [group], torch.device("cpu"))
        shares.append(batch.rank_share(batch.parts))
    assert len({*map(len, shares)}) == 1
    assert sorted(p for share in shares for part in share for p in part.places.tolist()) == [
        *range(turns)
    ]
    tokens = [sum(len(part.pack.tree) for part in share) for share in shares]
    assert max(tokens) <= sum(tokens) / count + max(map(len, sequences))
