import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envhub.actions import literal_parts
from envhub.agents import Constraint
from envhub.agents.sampling.grammar import Grammar
from envhub.integrations.transformers.inputs.renderer import Renderer
from tests.support.tiny import tiny_tokenizer

TOKENIZER = tiny_tokenizer()
RENDERER = Renderer(TOKENIZER)
GRAMMAR = Grammar(RENDERER)
CHOICES = [
    "click[red]", "click[red wine]", "click[< prev]", "click[買]", "go", "go on", "",
    "search[<query>]", "search[socks]", "put <thing> on <place>", "say <text>",
]  # fmt: skip


def walk(constraint, rng):
    ids = []
    while ids[-1:] != [RENDERER.end_of_turn]:
        allowed = GRAMMAR.allowed(constraint, ids)
        anything = GRAMMAR.mask(allowed, len(TOKENIZER)).nonzero()[0].tolist()
        ids.append(rng.choice(allowed.ids if allowed.ids and rng.random() < 0.2 else anything))
    return ids


@given(st.sets(st.sampled_from(CHOICES), min_size=1), st.integers(14, 30), st.integers())
def test_every_walk_spells_a_choice_within_the_limit(choices, max_tokens, seed):
    ids = walk(Constraint(tuple(sorted(choices)), max_tokens), random.Random(seed))
    patterns = [r"[^\[\]\n\r]+".join(map(re.escape, literal_parts(c))) for c in choices]
    assert re.fullmatch("|".join(patterns), RENDERER.reply_text(ids))
    assert len(ids) <= max_tokens


@pytest.mark.parametrize("choice", [c for c in CHOICES if len(literal_parts(c)) == 1])
def test_every_fixed_choice_can_be_spelt(choice):
    ids = [*RENDERER.encode_plain(choice), RENDERER.end_of_turn]
    for index, token in enumerate(ids):
        assert token in GRAMMAR.allowed(Constraint(tuple(CHOICES), 30), ids[:index]).ids


def test_free_text_is_neither_empty_nor_special():
    constraint, start = Constraint(("search[<query>]",), 30), RENDERER.encode_plain("search[")
    assert GRAMMAR.allowed(constraint, []).forced
    mask = GRAMMAR.mask(GRAMMAR.allowed(constraint, start), len(TOKENIZER) + 3)
    assert mask[RENDERER.encode_plain("warm socks")].all()
    assert not mask[[*RENDERER.encode_plain("]"), *RENDERER.encode_plain("\n"), 0, 1, -1]].any()
