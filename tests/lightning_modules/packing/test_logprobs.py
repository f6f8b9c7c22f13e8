"""Log-probs in chunks equal those from all logits at once, and keep few logits in memory."""

import pytest
import torch

from envhub.agents.sampling.grammar import AllowedTokens
from envhub.integrations.transformers.forward.head import Head
from envhub.integrations.transformers.sampling.token_draws import DrawRequest, draw_tokens
from envhub.lightning_modules.packing.logprobs import Decision, score_tokens
from tests.support.tiny import tiny_policy

LISTED, FREE = AllowedTokens((5, 40, 300), free=False), AllowedTokens((1,), free=True)


def random_decisions(count):
    kinds = [(None, 1.0), (LISTED, 0.5), (FREE, 2.0), (AllowedTokens((7, 40), free=False), 1.0)]
    return [Decision(number, *kinds[number % 4]) for number in range(count)]


def whole_distribution(policy, state, allowed, temperature):
    logits = policy.model.lm_head(state) / temperature
    if allowed:
        logits = logits.where(torch.from_numpy(policy.grammar.mask(allowed, len(logits))), -1e9)
    return torch.distributions.Categorical(logits=logits)


def uniform_kl(distribution, allowed):
    if allowed is None or allowed.free:
        return torch.tensor(0.0)
    even = torch.distributions.Categorical(torch.ones(len(allowed.ids)))
    own = torch.distributions.Categorical(logits=distribution.logits[[*allowed.ids]])
    return torch.distributions.kl_divergence(even, own)


@pytest.mark.parametrize("bonus", [0, 0.3])
def test_chunks_give_the_same_values_and_gradients(bonus):
    policy, decisions = tiny_policy(), random_decisions(600)
    states = torch.randn(600, 32, requires_grad=True)
    sources = [*torch.randperm(600).tolist(), 3, 3, -1]
    distributions = [whole_distribution(policy, states[n], *decisions[n][1:]) for n in sources[:-1]]
    tokens = [distribution.sample() for distribution in distributions]
    expected = [
        (d.log_prob(t), d.entropy(), uniform_kl(d, decisions[n].allowed))
        for d, t, n in zip(distributions, tokens, sources[:-1], strict=True)
    ]
    expected = torch.stack([*map(torch.stack, expected), torch.zeros(3)])
    head = Head(policy.model, policy.grammar)
    found = score_tokens(head, decisions, sources, [*map(int, tokens), 9], states)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    slopes, inputs = (
        torch.randn(603, 3) * torch.tensor([1, bonus, bonus]),
        (states, policy.model.lm_head.weight),
    )
    gradients = [torch.autograd.grad(scores, inputs, slopes) for scores in (found, expected)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def test_the_graph_keeps_the_logits_of_one_chunk():
    policy, rows = tiny_policy(), 2048
    head, saved = Head(policy.model, policy.grammar), {}
    states = torch.randn(rows, 32, requires_grad=True)

    def note(tensor):
        saved[tensor.data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        score_tokens(head, [Decision(0, None, 1.0)] * rows, range(rows), [5] * rows, states)
    assert sum(tensor.nbytes for tensor in saved.values()) < rows * policy.model.config.vocab_size


@pytest.mark.parametrize("allowed", [None, LISTED, FREE])
@torch.no_grad()
def test_tokens_are_drawn_by_their_probabilities_whatever_else_is_in_the_batch(allowed):
    policy, count = tiny_policy(), 2000
    head, state = Head(policy.model, policy.grammar), torch.randn(32)
    draws = [DrawRequest(allowed, 0.7, number / count) for number in range(count)]
    drawn = draw_tokens(head, state.expand(count, -1), draws)
    expected = whole_distribution(policy, state, allowed, 0.7)
    tokens = torch.tensor([own.token for own in drawn])
    shares = tokens.bincount(minlength=len(expected.probs)) / count
    torch.testing.assert_close(shares, expected.probs, atol=1.1 / count, rtol=0)
    assert [own.logprob for own in drawn] == pytest.approx(expected.log_prob(tokens), abs=1e-4)
    others = [draws[777], DrawRequest(None, 1.0, 0.5), DrawRequest(allowed, 0.0, 0.5)]
    same, _, greedy = draw_tokens(head, state.expand(3, -1), others)
    assert (same.token, greedy.token) == (drawn[777].token, expected.probs.argmax())
