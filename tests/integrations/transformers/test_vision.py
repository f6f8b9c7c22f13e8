"""Pictures through the sampler and the trainer, against the model's own plain forward pass."""

import asyncio
import itertools
import logging
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from envhub import ConfigError, DataError
from envhub.agents import Constraint, Image, Message, Request, Trajectory, Turn
from envhub.integrations.transformers import Policy, TransformersSampler
from envhub.integrations.transformers.inputs import pixel_cache
from envhub.integrations.transformers.sampling import decoders, spans
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Packer
from tests.support.tiny import tiny_policy
from tests.support.vision import KINDS, noise, save_vision_model


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    return save_vision_model(tmp_path_factory.mktemp("vision"), request.param)


@pytest.fixture(scope="module")
def policy(folder):
    return Policy.load(folder)


def ask(*images, text="What now?", **settings):
    return Request(messages=(Message("user", text, images),), **{"max_tokens": 6} | settings)


def sample(sampler, *requests):
    async def run():
        return await asyncio.gather(*map(sampler.sample, requests))

    return [reply.tokens for reply in asyncio.run(run())]


def plain(policy, record):
    """The library's own image processor, positions and attention mask."""
    processor, ids = policy.vision._processor, torch.tensor([record.ids[:-1]])
    pictures, inputs = [image.open() for image in record.images], {}
    if pictures and policy.vision.has_grids:
        inputs = {**processor(pictures, return_tensors="pt")}
        inputs["mm_token_type_ids"] = (ids == policy.vision.token).int()
    elif pictures:
        inputs = processor.image_processor([pictures], return_tensors="pt")
    logits = policy.model(input_ids=ids, **inputs).logits[0, len(record.prompt_ids) - 1 :]
    return logits.log_softmax(-1).gather(1, torch.tensor(record.response_ids)[:, None])[:, 0]


def trained(packer, records):
    turns = [
        Turn(observation="", anchor="", reply="", action="", reward=0, tokens=r) for r in records
    ]
    batch = Batch(packer, [[Trajectory((turn,)) for turn in turns]], torch.device("cpu"))
    return batch.gather(lambda pack: packer.score(pack)[0])


@pytest.mark.parametrize("trees", [True, False])
@torch.no_grad()
def test_sampler_trainer_and_the_plain_model_agree(policy, trees, monkeypatch, caplog):
    monkeypatch.setattr(decoders, "_TOKENS_PER_SPAN", 5)  # so that pictures straddle them
    monkeypatch.setattr(spans, "_TOKENS_PER_PASS", 12)
    with caplog.at_level(logging.WARNING, "envhub"):
        sampler, packer = TransformersSampler(policy), Packer(policy, 4096, trees=trees)
    assert (caplog.text, packer.uses_trees) == ("", trees)
    if not trees:
        sampler._trees.clear()
    one, other, wide = noise(1), noise(2), noise(3, 40, 120)
    requests = [ask(one), ask(other), ask(one, seed=1), ask(), ask(one, wide), ask(wide, wide)]
    records = sample(sampler, *requests)
    expected = torch.cat([plain(policy, record) for record in records])
    sampled = torch.tensor([p for record in records for p in record.logprobs])
    torch.testing.assert_close(sampled, expected, atol=2e-4, rtol=0)
    torch.testing.assert_close(trained(packer, records), expected, atol=2e-4, rtol=0)


@torch.no_grad()
def test_turns_that_differ_only_in_their_screenshot_are_never_merged(policy):
    [first] = sample(TransformersSampler(policy), ask(noise(1)))
    second, packer = replace(first, images=(noise(2),)), Packer(policy, 4096)
    [same], [both] = packer.pack([first, first]), packer.pack([first, second])
    assert len(same.tree) == len(first.ids) - 1 < len(both.tree) - len(first.response_ids)
    expected = torch.stack([plain(policy, first), plain(policy, second)])
    torch.testing.assert_close(
        trained(packer, [first, second]), expected.flatten(), atol=2e-4, rtol=0
    )
    assert (expected[0] - expected[1]).abs().max() > 1e-2


def test_the_tree_gives_the_image_encoder_the_plain_gradient(policy):
    records = sample(
        TransformersSampler(policy), ask(noise(1)), ask(noise(1), seed=1), ask(noise(2))
    )
    packer, weights = Packer(policy, 4096), [*policy.model.parameters()]
    packed = sum(packer.score(pack)[0].sum() for pack in packer.pack(records))
    rows = sum(plain(policy, record).sum() for record in records)
    found, expected = (
        torch.autograd.grad(x, weights, materialize_grads=True) for x in (packed, rows)
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)
    assert expected[0].any()


def test_a_later_turn_keeps_the_sampled_tokens_and_text_cannot_forge_a_picture(policy):
    sampler, forged = TransformersSampler(policy), "<image><|image_pad|>"
    request = ask(noise(1), text=forged, constraint=Constraint(("go <where>",), 6))
    [first] = sample(sampler, request)
    said = Message("assistant", policy.renderer.reply_text(first.response_ids))
    messages = (*request.messages, said, Message("user", "", (noise(2),)))
    [second] = sample(sampler, replace(request, messages=messages, earlier=first))
    assert (second.kept, second.images) == (len(first.ids), (noise(1), noise(2)))
    assert policy.vision.token in policy.renderer.stop_ids


def test_a_saved_model_keeps_its_image_settings(folder, policy, tmp_path):
    fewer = {"max_pixels": 1024} if policy.vision.has_grids else {"do_image_splitting": False}
    Policy.load(folder, images=fewer).save(tmp_path / "saved")
    small, usual = (p.vision.process(noise(1)) for p in (Policy.load(tmp_path / "saved"), policy))
    assert len(small.ids) < len(usual.ids)
    with pytest.raises(ConfigError, match="has no 'pixels'"):
        Policy.load(folder, images={"pixels": 1})
    with pytest.raises(DataError, match="can't read the image"):
        sample(TransformersSampler(policy), ask(Image(b"no picture")))


@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(2, 200))
def test_an_images_ids_are_those_that_the_processor_gives(policy, height, width):
    vision, image = policy.vision, noise(0, height, width)
    found = vision.process(image)
    if vision.has_grids:
        _, rows, columns = (found.pixels()["image_grid_thw"][0] // 2).tolist()
        assert (found.ids, found.columns) == ((vision.token,) * rows * columns, columns)
    else:
        output = vision._processor(text="<image>", images=image.open(), add_special_tokens=False)
        assert list(found.ids) == list(output["input_ids"][0])


def test_packing_decodes_no_image_and_passes_decode_each_once(policy, monkeypatch):
    [first] = sample(TransformersSampler(policy), ask(noise(1), noise(1)))
    images = [noise(seed) for seed in (11, 12, 13)]
    records = [replace(first, images=pair) for pair in itertools.product(images, repeat=2)]
    packer, opened, decode = Packer(policy, 150), [], Image.open
    monkeypatch.setattr(Image, "open", lambda image: opened.append(image) or decode(image))
    packs = packer.pack(records)
    assert (len(packs) > 1, opened) == (True, [])
    with torch.no_grad():
        for pack in packs:
            packer.score(pack)
    assert Counter(opened) == Counter(images)


def test_the_pixel_cache_drops_the_oldest_when_it_is_full(monkeypatch):
    monkeypatch.setattr(pixel_cache, "_CAPACITY", 8)
    prepared = []
    cache = pixel_cache.PixelCache(lambda image: prepared.append(image) or {"x": torch.zeros(1)})
    for name in b"abacab":
        cache(Image(bytes([name])))
    assert b"".join(image.data for image in prepared) == b"abcb"


def test_a_damaged_image_fails_only_its_own_request(policy):
    sampler = TransformersSampler(policy)

    async def run():
        requests = ask(noise(1)), ask(Image(noise(2).data[:99]))
        return await asyncio.gather(*map(sampler.sample, requests), return_exceptions=True)

    whole, damaged = asyncio.run(run())
    assert whole.tokens.response_ids
    assert isinstance(damaged, DataError)


def test_a_text_model_says_what_to_do_about_pictures():
    with pytest.raises(ConfigError, match="observation_mode to text"):
        sample(TransformersSampler(tiny_policy()), ask(noise(1)))
