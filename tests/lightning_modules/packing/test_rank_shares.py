"""Which packs each rank gets."""

import copy
import itertools
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from envhub.agents import TokenRecord, Trajectory
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.division import Division
from envhub.lightning_modules.packing.packer import Packer
from envhub.lightning_modules.packing.tree import PrefixTree
from tests.integrations.transformers.helpers import random_sequences
from tests.support.ranks import on_ranks
from tests.support.tiny import tiny_policy
from tests.support.toys import make_turn
from tests.support.vision import noise


def record(ids, **fields):
    return TokenRecord(suffix=tuple(ids), response_ids=(1,), logprobs=(0.0,), **fields)


def packs_by_rank(shares, sequences, budget):
    group = [Trajectory((make_turn(tokens=record(ids)),)) for ids in sequences]
    packer = Packer(tiny_policy(), budget)

    def pack(ranks):
        own = copy.copy(packer)
        own.ranks = ranks
        batch = Batch(own, [group] if ranks.is_first else [], torch.device("cpu"))
        parts = batch.pack([*batch.turns])  # threads would share the lock of the cached `parts`
        return [(part.pack, part.places.tolist()) for part in parts]

    return on_ranks(shares, pack)


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize(("turns", "budget"), [(1, 500), (60, 500), (60, 100_000)])
def test_ranks_get_equal_numbers_of_packs_and_about_equal_tokens(count, turns, budget):
    sequences = random_sequences(random.Random(0), turns, 40)
    shares = packs_by_rank(range(count), sequences, budget)
    assert len({*map(len, shares)}) == 1
    assert sorted(p for share in shares for _, places in share for p in places) == [*range(turns)]
    tokens = [sum(len(pack.tree) for pack, _ in share) for share in shares]
    assert max(tokens) <= sum(tokens) / count + max(map(len, sequences))


@pytest.mark.parametrize("shares", [(0, 1, 0, 1), (0, 0, 1, 1), (0, 0)])
def test_ranks_with_the_same_share_get_the_same_packs_in_the_same_order(shares):
    sequences = random_sequences(random.Random(0), 60, 40)
    expected = packs_by_rank(range(max(shares) + 1), sequences, 100)
    assert len(expected[0]) > 1
    assert packs_by_rank(shares, sequences, 100) == [expected[share] for share in shares]


@given(
    st.lists(st.tuples(st.lists(st.integers(2, 3), max_size=6), st.booleans()), max_size=7),
    st.integers(1, 3),
)
def test_no_other_cut_of_a_steps_sorted_turns_has_a_smaller_largest_tree(turns, count):
    records = [record(ids) for ids, _ in turns]
    step = [turn for turn, (_, is_chosen) in enumerate(turns) if is_chosen]
    shares = Division(records, [range(len(records))], None).shares(step, count)
    assert (len(shares), sorted(itertools.chain(*shares))) == (count, step)

    def largest(shares):
        return max(len(PrefixTree.of(records[turn].ids for turn in share)) for share in shares)

    order = sorted(step, key=lambda turn: records[turn].ids)
    cuts = itertools.combinations_with_replacement(range(len(order) + 1), count - 1)
    others = ([order[a:b] for a, b in itertools.pairwise([0, *cut, None])] for cut in cuts)
    assert largest(shares) == min(map(largest, others))


def test_equal_ids_with_different_images_count_as_different_work():
    ids = [2, *[9] * 10]
    same, different = ([record(ids, images=(noise(n * k),)) for n in range(4)] for k in (0, 1))
    assert Division(same, [range(4)], 9).shares(range(4), 2) == [[0, 1, 2, 3], []]
    assert Division(different, [range(4)], 9).shares(range(4), 2) == [[0, 1], [2, 3]]
