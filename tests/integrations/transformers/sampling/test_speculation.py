import pytest

from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.transformers.sampling import generation
from envhub.integrations.transformers.sampling.speculation import propose_draft
from tests.integrations.transformers.helpers import ask, assert_matches_a_plain_row, sample
from tests.support.tiny import tiny_policy


@pytest.mark.parametrize("cache_tokens", [20, 10_000])
def test_drafts_save_passes_and_change_no_reply(cache_tokens, monkeypatch):
    policy = tiny_policy(initializer_range=0.02)  # which tends to repeat itself
    requests = [ask(seed=n // 2, temperature=0.02 * (1 + n // 4), max_tokens=40) for n in range(6)]

    def replies_and_passes():
        sampler, passes = TransformersSampler(policy, cache_tokens=cache_tokens), []
        with sampler._model.register_forward_hook(lambda *_: passes.append(1)):
            return [*sample(sampler, *requests[:4]), *sample(sampler, *requests[2:])], len(passes)

    drafted, fewer = replies_and_passes()
    monkeypatch.setattr(generation, "propose_draft", lambda *_: ())
    plain, more = replies_and_passes()
    assert [reply.tokens.ids for reply in drafted] == [reply.tokens.ids for reply in plain]
    assert fewer < more
    for reply in drafted:
        assert_matches_a_plain_row(policy, reply)


def test_rejected_drafts_take_no_room_in_the_cache(monkeypatch):
    monkeypatch.setattr(generation, "propose_draft", lambda ids, limit: [5] * min(limit, 8))
    sampler = TransformersSampler(tiny_policy())
    [reply] = sample(sampler, ask(max_tokens=20))
    assert sampler.tokens_computed > len(reply.tokens.ids) + 50
    assert len(sampler.prefix_cache()._children) == len(reply.tokens.ids) - 1


def test_a_draft_goes_on_from_the_latest_of_the_longest_matches():
    assert propose_draft([1, 2, 3, 4, 5, 6, 9, 2, 7, 1, 2], 9) == [3, 4, 5, 6]
    assert propose_draft([1, 2, 1, 3, 4, 5, 1], 9) == [3, 4]
    assert propose_draft([1, 2, 1, 3, 4, 5, 1], 1) == [3]
    assert not propose_draft([1, 2, 3], 9)
