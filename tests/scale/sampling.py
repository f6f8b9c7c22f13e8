"""Sampling with a vLLM sampler, and comparing its log-probs with the trainer's."""

import asyncio

import torch

from envhub.agents import Message
from envhub.integrations.vllm import RemoteVLLMSampler
from tests.support.tiny import plain_scores

# Over one block of the prefix cache, so that a stale cache would show.
LONG = (Message("user", "warm red socks for a rainy day, " * 20),)


def sample(sampler, *requests):
    async def together():
        return await asyncio.gather(*map(sampler.sample, requests))

    return asyncio.run(together())


@torch.no_grad()
def largest_gap(policy, replies):
    gaps = [plain_scores(policy, r.tokens)[0] - torch.tensor(r.tokens.logprobs) for r in replies]
    return float(torch.cat(gaps).abs().max())


@torch.no_grad()
def train(policy):
    for weight in policy.model.parameters():
        weight += 0.05 * torch.randn_like(weight) * weight.requires_grad


def assert_follows_an_update(policy, sampler, requests, version):
    """Train, and check that the sampler has the new weights. Returns its replies with them."""
    before = sample(sampler, *requests)  # which also fills the prefix cache
    sampler.sleep()
    train(policy)
    sampler.update_weights(version)
    after = sample(sampler, *requests)
    assert largest_gap(policy, before) > 0.1
    assert largest_gap(policy, after) < 1e-3
    assert {reply.tokens.policy_version for reply in after} == {version}
    return after


def remote(policy, *servers, **settings):
    sampler = RemoteVLLMSampler(policy, urls=[server.url for server in servers], **settings)
    sampler.update_weights(0)
    return sampler
