"""The decoder of GPUs. A CPU runs the same padded passes, only without recording them."""

import random

import pytest
import torch

from envhub.integrations.transformers import TransformersSampler
from envhub.integrations.transformers.sampling import span_tables
from envhub.integrations.transformers.sampling.decoders import Cursor
from envhub.integrations.transformers.sampling.gpu_decoder import GPUDecoder
from tests.integrations.transformers.helpers import (
    ask,
    assert_matches_a_plain_row,
    random_sequences,
    sample,
)
from tests.support.tiny import tiny_policy

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]


@torch.no_grad()
def decode(decoder, model, sequences, steps, rng):
    """Extend the sequences by runs of random tokens, and compare all logits with plain rows."""
    cursors = [Cursor(list(sequence)) for sequence in sequences]
    for _ in range(steps):
        found = decoder.next_logits(cursors)
        for cursor, logits in zip(cursors, found, strict=True):
            plain = model(torch.tensor([cursor.ids], device=model.device)).logits[0, -1]
            torch.testing.assert_close(logits, plain, atol=2e-4, rtol=0)
            cursor.ids += rng.choices(range(600), k=rng.choice([1, 1, 1, 3]))


def model_on(device, **settings):
    return tiny_policy(**settings).model.to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("capacity", "longest"), [(10_000, 5), (10_000, 300), (20, 60)])
def test_padded_passes_give_the_logits_of_plain_rows(device, capacity, longest, monkeypatch):
    monkeypatch.setattr(span_tables, "_BYTES_PER_KERNEL", 1 << 19)
    model, rng = model_on(device), random.Random(longest)
    decoder = GPUDecoder(model, capacity)
    for _ in range(2):
        decode(decoder, model, random_sequences(rng, 6, longest), 6, rng)
    assert bool(decoder._graphs._recordings) == (device == "cuda")


def test_what_unused_slots_hold_reaches_no_result():
    model, rng = model_on("cpu"), random.Random(0)
    decoder = GPUDecoder(model, 10_000)
    decode(decoder, model, [tuple(range(400))], 1, rng)
    decoder.clear()
    for tensor in decoder._tensors.values():
        tensor.fill_(torch.nan)
    decode(decoder, model, random_sequences(rng, 4, 90), 2, rng)


@torch.no_grad()
def test_a_batch_beyond_the_capacity_does_not_evict_at_every_step():
    decoder = GPUDecoder(model_on("cpu"), 10)
    resting, going = Cursor(list(range(50))), Cursor(list(range(50, 100)))
    decoder.next_logits([resting, going])
    going.ids.append(7)
    decoder.next_logits([going])
    decoder.next_logits([Cursor([*resting.ids, 7])])
    assert decoder.tokens_computed == 102


@pytest.mark.parametrize("device", DEVICES[1:])
def test_graphs_follow_new_weights(device):
    policy = tiny_policy(seed=0)
    policy.model.to(device)
    sampler = TransformersSampler(policy)
    requests = [ask(f"socks {number}", seed=number, max_tokens=20) for number in range(4)]
    sample(sampler, *requests)
    assert sampler.prefix_cache()._graphs._recordings
    policy.model.load_state_dict(tiny_policy(seed=1).model.state_dict())
    sampler.update_weights(1)
    for reply in sample(sampler, *requests):
        assert_matches_a_plain_row(tiny_policy(seed=1), reply)


@pytest.mark.parametrize("device", DEVICES[1:])
def test_a_model_that_reads_a_result_in_python_runs_without_graphs(device):
    model, rng = model_on(device), random.Random(0)
    model.model.norm.register_forward_hook(lambda _, __, output: output * bool(output.any()))
    decoder = GPUDecoder(model, 10_000)
    decode(decoder, model, random_sequences(rng, 3, 90), 8, rng)
    assert not decoder._graphs._recordings
