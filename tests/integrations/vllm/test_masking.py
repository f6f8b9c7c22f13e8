"""What travels to the engine with a request. Real engines are in tests/scale."""

from types import SimpleNamespace

import pytest

from envhub.agents import Constraint, Message, Request
from envhub.integrations.transformers.sampling.generation import Generation
from envhub.integrations.vllm.engine.masking import read_constraint
from envhub.integrations.vllm.settings import CONSTRAINT, sampling_settings
from tests.support.tiny import tiny_policy


def test_the_engine_reads_the_constraint_that_was_sent():
    policy = tiny_policy()
    constraint = Constraint(("click[é]", "click[\ud800]", "click[<item>]"), 9)
    request = Request(messages=(Message("user", "?"),), constraint=constraint)
    generation = Generation(request, policy)
    _, extra = sampling_settings(request, generation, policy)
    found = read_constraint(SimpleNamespace(extra_args=extra))
    assert found == (constraint, generation.ids, (policy.renderer.end_of_turn,))
    assert generation.ids


@pytest.mark.parametrize(
    "text", ["[1]", "{", 7, '[["a"], 1, "", [], []]', '[["a"], 1e999, "", [], [1]]']
)
def test_a_malformed_constraint_raises_the_error_that_vllm_answers_with_a_400(text):
    with pytest.raises(ValueError, match=CONSTRAINT):
        read_constraint(SimpleNamespace(extra_args={CONSTRAINT: text}))
