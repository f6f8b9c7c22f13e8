import asyncio

import pytest

from envhub.agents import Message, Request
from tests.support.tiny import plain_scores


def ask(text="Find me warm socks", **settings):
    return Request(messages=(Message("user", text),), **{"max_tokens": 8} | settings)


def sample(sampler, *requests):
    async def together():
        return await asyncio.gather(*map(sampler.sample, requests))

    return asyncio.run(together())


def assert_matches_a_plain_row(policy, reply):
    expected, _ = plain_scores(policy, reply.tokens)
    assert reply.tokens.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def random_sequences(rng, count, longest):
    sequences = [()]
    for _ in range(count):
        parent = rng.choice(sequences)
        kept = parent[: rng.choice([len(parent), rng.randint(0, len(parent))])]
        sequences.append((*kept, *rng.choices(range(600), k=rng.randint(1, longest))))
    return sequences[1:]
