import asyncio
from dataclasses import replace

import pytest
import torch

from envhub import ModelError
from envhub.agents import Constraint, Message, PromptTooLong
from envhub.integrations.transformers import TransformersSampler
from tests.integrations.transformers.helpers import ask, assert_matches_a_plain_row, sample
from tests.support.tiny import tiny_policy


def test_a_reply_depends_on_its_seed_and_not_on_the_batch():
    policy = tiny_policy()
    requests = [ask(f"socks {number % 3}", seed=number) for number in range(9)]
    together = sample(TransformersSampler(policy, max_batch=4), *requests)
    alone = [sample(TransformersSampler(policy), request)[0] for request in requests]
    assert [r.tokens.response_ids for r in together] == [r.tokens.response_ids for r in alone]
    assert len({reply.text for reply in together}) == 9


def test_draws_follow_the_recorded_probabilities():
    constraint = Constraint(("red", "blue", "green"), 8)
    requests = [ask(constraint=constraint, seed=seed, temperature=2.0) for seed in range(2000)]
    replies = sample(TransformersSampler(tiny_policy(), max_batch=2000), *requests)
    chances = {
        reply.text: torch.tensor(sum(reply.tokens.logprobs)).exp().item() for reply in replies
    }
    assert sum(chances.values()) == pytest.approx(1, abs=1e-4)
    for text, chance in chances.items():
        assert sum(r.text == text for r in replies) / 2000 == pytest.approx(chance, abs=0.035)


def test_a_constrained_reply_is_admissible_even_past_max_tokens():
    constraint = Constraint(("click[back to search]", "search[<query>]"), 2)
    requests = [
        ask(constraint=constraint, max_tokens=2, seed=n, temperature=9.0) for n in range(20)
    ]
    replies = sample(TransformersSampler(tiny_policy()), *requests)
    assert {(r.text[:6], r.text[-1], r.finish_reason) for r in replies} == {
        ("click[", "]", "stop"),
        ("search", "]", "stop"),
    }


def test_temperature_zero_is_greedy():
    policy = tiny_policy()
    [reply] = sample(TransformersSampler(policy), ask(temperature=0))
    prompt = torch.tensor([reply.tokens.prompt_ids])
    generated = policy.model.generate(prompt, max_new_tokens=8, do_sample=False)
    assert tuple(generated[0].tolist()) == reply.tokens.ids


def test_a_prefix_is_computed_once_across_a_group_and_across_turns():
    sampler = TransformersSampler(tiny_policy())
    first = ask("warm socks " * 50, max_tokens=1)
    [reply, *_] = sample(sampler, *[replace(first, seed=seed) for seed in range(8)])
    assert sampler.tokens_computed == len(reply.tokens.prompt_ids)
    messages = (*first.messages, Message("assistant", reply.text), Message("user", "more"))
    [second] = sample(sampler, replace(first, messages=messages, earlier=reply.tokens))
    assert sampler.tokens_computed == len(second.tokens.prompt_ids)
    assert second.tokens.kept == len(reply.tokens.ids)


def test_long_prompts_and_a_cache_too_small_for_them():
    policy = tiny_policy()
    sampler = TransformersSampler(policy, max_batch=5, cache_tokens=300)
    requests = [
        ask(f"{number % 4} " + "warm socks " * 90 * (number % 5), seed=number)
        for number in range(12)
    ]
    for reply in sample(sampler, *requests) + sample(sampler, *requests):
        assert_matches_a_plain_row(policy, reply)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_after_new_weights_it_equals_a_fresh_sampler(dtype):
    policy, newer = tiny_policy(seed=0), tiny_policy(seed=1)
    sampler = TransformersSampler(policy, dtype)
    [stale] = sample(sampler, ask())
    policy.model.load_state_dict(newer.model.state_dict())
    sampler.update_weights(version=7)
    [updated], [fresh] = sample(sampler, ask()), sample(TransformersSampler(newer, dtype), ask())
    assert updated.tokens == replace(fresh.tokens, policy_version=7)
    assert updated.text != stale.text


def test_a_short_reply_does_not_wait_for_a_long_one_and_cancelling_harms_no_other():
    policy = tiny_policy()
    sampler = TransformersSampler(policy)

    async def scenario():
        long = asyncio.create_task(sampler.sample(ask("a", max_tokens=100, temperature=0)))
        dropped = asyncio.create_task(sampler.sample(ask("b", max_tokens=100, temperature=0)))
        await sampler.sample(ask("c", max_tokens=2))
        assert not long.done()
        dropped.cancel()
        return await long

    assert len(asyncio.run(scenario()).tokens.response_ids) == 100


@pytest.mark.parametrize(("room", "length"), [(0, None), (1, 1), (2, 2)])
def test_at_the_context_limit(room, length):
    size = len(tiny_policy().renderer.render(ask().messages))
    sampler = TransformersSampler(tiny_policy(max_position_embeddings=size + room))
    if length is None:
        with pytest.raises(PromptTooLong):
            sample(sampler, ask())
    else:
        [reply] = sample(sampler, ask())
        assert (reply.finish_reason, len(reply.tokens.response_ids)) == ("length", length)


def test_damaged_weights_stop_every_request():
    policy = tiny_policy()
    sampler = TransformersSampler(policy)
    policy.model.model.norm.weight.data.fill_(float("nan"))
    with pytest.raises(ModelError, match="not finite"):
        sample(sampler, ask(), ask("b"))
