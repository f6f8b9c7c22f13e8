"""Screenshots through vLLM. The image encoder trains, so a stale cache of it would show."""

import json

import pytest

from tests.scale.launch import Process, Server
from tests.support.runs import MIXED, metrics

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
