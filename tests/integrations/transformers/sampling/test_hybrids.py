"""Models with windows or recurrent layers are sampled in batches, and keep their state."""

import logging
import random
from dataclasses import replace
from importlib.metadata import distribution

import pytest
import torch
import transformers

from envhub.agents import Constraint, Message
from envhub.integrations.transformers import LoRA, Policy, TransformersSampler
from envhub.integrations.transformers.forward import recurrence
from envhub.integrations.transformers.model import roles
from envhub.integrations.transformers.sampling import recurrent_decoder, spans
from envhub.integrations.transformers.sampling.decoders import Cursor
from envhub.integrations.transformers.sampling.recurrent_decoder import RecurrentDecoder
from tests.integrations.transformers.helpers import (
    ask,
    assert_matches_a_plain_row,
    random_sequences,
    sample,
)
from tests.support.hybrids import HYBRIDS, RECURRENT, STEPWISE, quick_or_thorough
from tests.support.tiny import tiny_policy, tiny_tokenizer

QWEN = "qwen3_5_text"


def two_turns(sampler, requests):
    """The replies to `requests`, and to a further message of a different length after each."""
    first = sample(sampler, *requests)
    return first + sample(sampler, *map(follow_up, requests, first))


def follow_up(request, reply, shown=None):
    added = Message("assistant", shown or reply.text), Message("user", "more " * 9 * request.seed)
    return replace(request, messages=(*request.messages, *added), earlier=reply.tokens)


def varied_requests(**settings):
    texts = ["warm socks " * 20 + "red " * 9 * (n % 3) for n in range(5)]
    return [ask(text, seed=n, max_tokens=4 + n, **settings) for n, text in enumerate(texts)]


@pytest.mark.parametrize("architecture", quick_or_thorough(HYBRIDS))
def test_a_ragged_batch_takes_one_pass_a_token_and_has_the_plain_log_probs(architecture, caplog):
    policy = tiny_policy(architecture)
    with caplog.at_level(logging.WARNING, "envhub"):
        sampler = TransformersSampler(policy)
    assert "prefix tree" not in caplog.text
    passes = []
    with sampler._model.register_forward_hook(lambda *_: passes.append(1)):
        replies = two_turns(sampler, varied_requests())
    assert len(passes) <= 2 * 8
    for reply in replies:
        assert_matches_a_plain_row(policy, reply)


@pytest.mark.parametrize("architecture", ["gemma2", "gpt_oss", QWEN])
def test_ordinary_rows_run_as_in_the_untouched_model(architecture, tmp_path):
    policy = tiny_policy(architecture)
    policy.save(tmp_path)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    ids = torch.arange(60)[None]
    torch.testing.assert_close(policy.model(ids).logits, stock(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", [QWEN, "gemma3_text"])
def test_a_reply_does_not_depend_on_the_batch_or_on_the_room_in_the_cache(architecture):
    policy = tiny_policy(architecture)
    choices = Constraint(("click[back to search]", "click[buy now]", "search[<query>]"), 3)
    requests = [*varied_requests()[:3], *varied_requests(constraint=choices)[3:]]
    together = two_turns(TransformersSampler(policy), requests)
    alone = two_turns(TransformersSampler(policy, max_batch=1, cache_tokens=1), requests)
    assert [reply.tokens.ids for reply in together] == [reply.tokens.ids for reply in alone]


@pytest.mark.parametrize("architecture", [QWEN, "jamba"])
def test_a_groups_prompt_is_computed_once_and_a_turn_continues_from_the_last(architecture):
    sampler = TransformersSampler(tiny_policy(architecture))
    choices = Constraint(("red", "blue"), 8)
    request = ask("warm socks " * 100, constraint=choices, seed=1)
    [first, *_] = sample(sampler, *[request] * 8)
    assert sampler.tokens_computed == len(first.tokens.prompt_ids)
    [second] = sample(sampler, follow_up(request, first))
    assert sampler.tokens_computed == len(second.tokens.prompt_ids)


@pytest.mark.parametrize("template", ["qwen3_5_think", "qwen3_5_nothink"])
def test_the_state_is_reused_where_the_template_drops_the_reasoning(template):
    path = distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja")
    tokenizer = tiny_tokenizer(path.read_text())
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "bos_token": "<|im_start|>"})
    tokenizer.add_tokens(["<think>", "</think>"])
    policy = Policy(tiny_policy(QWEN).model, tokenizer)
    sampler = TransformersSampler(policy)
    request = ask("warm socks " * 100, seed=3)
    [reply] = sample(sampler, request)
    for recomputed in (33, 8, 8):  # from the second turn on, it knows what the template drops
        before = sampler.tokens_computed
        earlier = reply.tokens.prompt_ids
        request = follow_up(request, reply, "<think>\nhm\n</think>\n\nred")
        [reply] = sample(sampler, request)
        assert reply.tokens.prompt_ids[: len(earlier)] != earlier
        assert sampler.tokens_computed - before < len(reply.tokens.ids) - len(earlier) + recomputed
        assert_matches_a_plain_row(policy, reply)


@pytest.mark.parametrize("architecture", [QWEN, "jamba"])
@pytest.mark.parametrize("capacity", [0, 600])
@torch.no_grad()
def test_any_order_of_sequences_gives_the_plain_logits_and_keeps_few_states(
    architecture, capacity, monkeypatch
):
    monkeypatch.setattr(recurrent_decoder, "_TOKENS_PER_RUN", 7)
    monkeypatch.setattr(recurrent_decoder, "_FEW_STEPS", 5)
    monkeypatch.setattr(recurrence, "_RUNS_PER_SCAN", 1)
    monkeypatch.setattr(spans, "_TOKENS_PER_PASS", 30)
    model = tiny_policy(architecture).model
    decoder = RecurrentDecoder(model, capacity)
    rng = random.Random(capacity)
    sequences = random_sequences(rng, 12, 15)
    cursors = []
    for _ in range(8):
        cursors = [cursor for cursor in cursors if rng.random() < 0.6]
        for cursor in cursors:
            cursor.ids += rng.choices(range(2), k=rng.choice([1, 1, 3]))
        for ids in rng.choices(sequences, k=2):
            cursors.append(Cursor(list(ids), checkpoint=rng.randrange(len(ids))))
        for cursor, found in zip(cursors, decoder.next_logits(cursors), strict=True):
            expected = model(torch.tensor([cursor.ids]), use_cache=False).logits[0, -1]
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert len(decoder._states) <= len(cursors) + capacity // 256


def test_a_state_belongs_to_one_adapter_and_one_version_of_the_weights():
    policy = tiny_policy(QWEN)
    policy.add_adapters(LoRA(rank=2, roles=["buyer", "seller"]))
    sampler = TransformersSampler(policy)
    requests = [ask("warm socks " * 30, role=role) for role in policy.roles]
    for version in range(2):
        for weight in policy.model.parameters():
            if weight.requires_grad:
                weight.data.normal_(std=0.1)
        sampler.update_weights(version)
        for role, reply in zip(policy.roles, sample(sampler, *requests), strict=True):
            roles.choose(policy.model, role)
            assert_matches_a_plain_row(policy, reply)


@pytest.mark.parametrize("architecture", quick_or_thorough(RECURRENT | STEPWISE))
def test_a_mixer_that_forgets_its_state_is_found_even_in_bfloat16(architecture):
    model = tiny_policy(architecture, initializer_range=1e-3).model.bfloat16()
    assert recurrence.continues_by_many(model) == (architecture in RECURRENT)


def test_a_window_that_the_model_ignores_is_found_at_start_up(caplog):
    policy = tiny_policy("llama", sliding_window=24)
    sampler = TransformersSampler(policy)
    assert "can't run on a prefix tree past 24 tokens" in caplog.text
    assert "can't use its cache" in caplog.text  # which does slide
    for reply in sample(sampler, ask("warm socks " * 20), ask(max_tokens=20)):
        assert_matches_a_plain_row(policy, reply)
