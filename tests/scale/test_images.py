"""Screenshots through vLLM. The image encoder trains, so a stale cache of it would show."""

import asyncio
import json
import threading
from contextlib import closing

import pytest

from envhub.agents import Image, Message, Request
from envhub.integrations.transformers import Policy
from envhub.integrations.vllm import VLLMSampler
from tests.scale.launch import Process, Server
from tests.scale.sampling import sample
from tests.support.runs import MIXED, metrics
from tests.support.vision import noise

pytestmark = pytest.mark.scale

SAMPLER = "--model.sampler=envhub.integrations.vllm."


@pytest.fixture
def fit(seeing, tmp_path):
    def fit(*flags):
        command = ["fit", f"--config={MIXED.with_stem('lamps')}", f"--model.policy={seeing}"]
        command += [f"--trainer.default_root_dir={tmp_path / 'run'}", "--model.freeze_vision=false"]
        Process(tmp_path / "log", "-m", "envhub", *command, *flags).finish()
        return [row["train/sampler_gap"] for row in metrics(tmp_path / "run")]

    return fit


def test_a_colocated_engine_agrees_with_the_trainer(fit):
    assert 0 < max(fit(f"{SAMPLER}VLLMSampler")) < 1e-4


@pytest.mark.thorough
def test_a_server_agrees_with_the_trainer_under_its_image_settings(fit, seeing, tmp_path):
    server = Server(seeing, tmp_path / "server")
    try:
        urls = f"--model.sampler.urls={json.dumps([server.wait_until_ready().url])}"
        images = "--model.images={do_image_splitting: false}"
        assert 0 < max(fit(f"{SAMPLER}RemoteVLLMSampler", urls, images)) < 1e-4
    finally:
        server.kill()


@pytest.fixture(scope="module")
def colocated(seeing):
    policy = Policy.load(seeing)
    with closing(VLLMSampler(policy, engine_args={"kv_cache_memory_bytes": 10**8})) as sampler:
        yield policy, sampler


def ask(*images):
    return Request(messages=(Message("user", "What now?", images),), max_tokens=4)


def test_vllm_gets_an_images_pixels_once_and_again_if_it_has_dropped_them(colocated, monkeypatch):
    policy, sampler = colocated
    images = [noise(seed) for seed in range(3)]
    for image in images:
        policy.vision.process(image).pixels()
    opened = []
    open_image = Image.open

    def recorded(image):
        assert threading.current_thread() is not threading.main_thread()
        opened.append(images.index(image))
        return open_image(image)

    monkeypatch.setattr(Image, "open", recorded)
    sample(sampler, ask(*images[:2]))
    [from_cache] = sample(sampler, ask(*images[1:]))
    assert opened == [0, 1, 2]
    drop_images(sampler)
    [from_pixels] = sample(sampler, ask(*images[1:]))
    assert opened == [0, 1, 2, 1, 2]
    assert from_cache.tokens.logprobs == pytest.approx(from_pixels.tokens.logprobs, abs=1e-5)


def drop_images(sampler):
    """Empty all of vLLM's caches that images go into."""
    sampler._engine.renderer._mm_processor_only_cache.clear_cache()
    sampler._engine.reset_mm_cache()
    sampler.update_weights(0)


def test_a_request_that_is_canceled_while_its_image_is_prepared_harms_no_other(
    colocated, monkeypatch
):
    _, sampler = colocated
    request = ask(noise(9))
    render = sampler._engine.renderer.render_cmpl_async

    async def canceled_midway():
        async def render_and_cancel(*args, **options):
            await render(*args, **options)
            raise asyncio.CancelledError

        with monkeypatch.context() as patch:
            patch.setattr(sampler._engine.renderer, "render_cmpl_async", render_and_cancel)
            task = asyncio.create_task(sampler.sample(request))
            await asyncio.wait([task])
        return task

    assert asyncio.run(canceled_midway()).cancelled()
    [after] = sample(sampler, request)
    drop_images(sampler)
    [fresh] = sample(sampler, request)
    assert after.tokens.logprobs == pytest.approx(fresh.tokens.logprobs, abs=1e-5)
