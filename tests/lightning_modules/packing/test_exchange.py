"""What each rank receives of an iteration's phone episodes."""

import copy
from dataclasses import replace

import pytest
import torch

from envhub.agents import EnvPool, ExpertPlayer, MultiTurn, RolloutEngine, TokenRecord
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.exchange import Exchange
from envhub.lightning_modules.packing.packer import Packer
from tests.support.ranks import on_ranks
from tests.support.vision import vision_policy


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return vision_policy(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def packer(policy):
    return Packer(policy, 200)


@pytest.fixture(scope="module")
def groups(policy):
    """The expert's first turns on 32 tasks. Each prompt has the turn's screenshot."""

    def with_tokens(turn):
        prompt = policy.vision.expand([policy.vision.token], [turn.image])
        tokens = TokenRecord(
            suffix=prompt, response_ids=(1,), logprobs=(0.0,), images=(turn.image,)
        )
        return replace(turn, tokens=tokens)

    def sampled(episode):
        [trajectory] = episode.trajectories
        turns = tuple(map(with_tokens, trajectory.turns))
        return replace(episode, trajectories=(replace(trajectory, turns=turns),))

    with EnvPool("envhub/Mobile-v0", {"width": 270, "max_episode_steps": 3}) as envs:
        played = RolloutEngine().run(MultiTurn(envs, ExpertPlayer()), envs.sample_tasks(32))
    return [replace(group, episodes=tuple(map(sampled, group.episodes))) for group in played]


def images_of(groups):
    return {turn.image for group in groups for episode in group.episodes for turn in episode.turns}


def prepare_update(ranks, packer, groups):
    exchange = Exchange(ranks)
    gathered = exchange.gather(groups[ranks.index :: ranks.count])
    packer = copy.copy(packer)
    packer.ranks = ranks
    batch = Batch(packer, [g.trajectories for g in gathered], torch.device("cpu"), exchange)
    return exchange, gathered, batch.pack([*batch.turns])


def copies_received(ranks, images):
    received = b"".join(ranks.received)
    return {image: received.count(image.data) for image in images}


def test_every_rank_receives_fewer_bytes_before_the_update_as_ranks_are_added(packer, groups):
    def count_bytes(ranks):
        prepare_update(ranks, packer, groups)
        return sum(map(len, ranks.received))

    two, four, eight = (on_ranks(range(count), count_bytes) for count in (2, 4, 8))
    assert max(two) < sum(len(image.data) for image in images_of(groups)) / 3
    assert max(four) < min(two)
    assert max(eight) < min(four)


@pytest.mark.parametrize("shares", [(0, 1, 2), (0, 1, 0, 1)])
def test_an_image_reaches_only_ranks_that_need_it_and_only_once(policy, packer, groups, shares):
    everything = images_of(groups)

    def check(ranks):
        exchange, gathered, parts = prepare_update(ranks, packer, groups)
        tokens = {token for part in parts for token in part.pack.tree.tokens}
        packed = {image for image in everything if policy.vision.process(image).first in tokens}
        lacking = everything - images_of(groups[ranks.index :: ranks.count])
        assert packed & lacking
        assert copies_received(ranks, everything) == {i: i in packed & lacking for i in everything}

        exchange.fetch_for_first()
        needed = lacking if ranks.is_first else packed & lacking
        assert copies_received(ranks, everything) == {i: i in needed for i in everything}
        assert gathered == (groups if ranks.is_first else [])
        return {image.data for image in images_of(gathered)}

    assert on_ranks(shares, check)[0] == {image.data for image in everything}
