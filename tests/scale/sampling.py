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


def remote(policy, *servers, **settings):
    sampler = RemoteVLLMSampler(policy, urls=[server.url for server in servers], **settings)
    sampler.update_weights(0)
    return sampler
